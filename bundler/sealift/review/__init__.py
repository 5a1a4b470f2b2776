"""What a reviewer signs for: the parts of a release, where they came from, and the site's policy on them."""
