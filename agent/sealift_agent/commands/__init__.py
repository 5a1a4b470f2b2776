"""What each command does. Each returns its facts, and the same as text."""
