from neuralcf.cli import main

main()
