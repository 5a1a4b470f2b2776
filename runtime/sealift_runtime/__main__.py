from sealift_runtime.cli import main

main()
