from tpuline.cli.app import main

main()
