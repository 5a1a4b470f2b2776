"""What the root file system and the sandbox that uses it must agree on."""

HOSTNAME = "rehearsal"
USER_ID = 1000
NAME_SERVER = "127.0.0.53"
READ_ONLY = ("lib64", "usr", "opt/shell")
DEVICES = ("null", "zero", "random", "urandom")
