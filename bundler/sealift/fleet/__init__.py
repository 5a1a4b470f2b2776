"""A release as a container image, in a registry, with manifests for Kubernetes."""
