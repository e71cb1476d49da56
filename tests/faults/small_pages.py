"""`adbandit` with a trainer that reads small pages, so that a short log takes many steps."""

from adbandit_services.cli import main
from adbandit_services.trainer import training

if __name__ == "__main__":
    training.PAGE_RECORDS = 30
    main()
