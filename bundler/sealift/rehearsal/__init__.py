"""Install and start a bundle as the operator will: no network, an empty home, the target's glibc."""
