from jaxclf.cli import main

main()
