name: container-image
version: 1.0.0
target: {base: rhel8}
conda: [skopeo]
images:
  - 127.0.0.1:8151/team/tools:1.0
