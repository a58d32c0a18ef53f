"""A worker whose program sets up logging with the defaults of `dictConfig`, before and after the worker starts."""

import logging.config
import sys

from taskberth import Worker


def configure_logging():
    handlers = {"console": {"class": "logging.StreamHandler"}}
    logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"level": "INFO", "handlers": ["console"]}})


def charge(input, ctx):
    configure_logging()
    ctx.log.info("Charging the card.")
    raise ValueError("The card was declined.")


configure_logging()
Worker(sys.argv[1:], activities={"charge": charge}).run()
