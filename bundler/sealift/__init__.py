"""The staging side of the gap: turn one recipe into one signed bundle."""
