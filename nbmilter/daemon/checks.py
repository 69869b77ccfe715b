"""What a valid config also needs from this installation."""

import importlib.util

from nbmilter.classifiers import registry
from nbmilter.config.schema import Config
from nbmilter.errors import UserError


def check_runnable(config: Config) -> None:
    registry.check_available(config.model)
    if config.shadow.sample:
        registry.check_available(config.shadow)
    if config.cluster.url and importlib.util.find_spec("redis") is None:
        raise UserError("cluster.url needs the redis package; install nbmilter's `redis` extra")
