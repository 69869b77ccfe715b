"""Finds the instances of Postfix on this machine. They share one nbmilter, and so its settings."""

from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.doctor.postfix import Postfix, default_folder, list_items, read_postfix
from nbmilter.doctor.programs import attempt, find_program
from nbmilter.doctor.routes import our_routes
from nbmilter.setup.plan import records_of
from nbmilter.setup.postconf import FILES


def instance_folders(config_path: Path, given: Path | None) -> list[Path]:
    """The given or default one, those that postmulti runs with it, and those setup has edited."""
    if not find_program("postconf"):
        return []
    first = given or default_folder()
    others = attempt("postconf", "-c", first, "-xh", "multi_instance_directories").stdout
    edits = (edit for record in records_of(config_path) for edit in record.edits())
    folders = [first, *map(Path, list_items(others))]
    folders += (edit.path.parent for edit in edits if edit.path.name in FILES)
    return list(dict.fromkeys(each.resolve() for each in folders if (each / "main.cf").exists()))


def other_instances(config_path: Path, config: Config, folder: Path) -> dict[Path, Postfix]:
    """Those that send mail to nbmilter."""
    folders = {*instance_folders(config_path, None), *instance_folders(config_path, folder)}
    others = {each: read_postfix(each) for each in sorted(folders - {folder.resolve()})}
    return {each: postfix for each, postfix in others.items() if our_routes(config, postfix)}
