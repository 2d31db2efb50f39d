from streamfm.cli import main

main()
