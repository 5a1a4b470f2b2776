"""From files on the staging host to one signed tar.gz."""
