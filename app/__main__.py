"""`python -m app` is `scan`. torchrun and the Train tab start it this way."""

from app.cli.main import main

main()
