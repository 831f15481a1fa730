"""`cds models`: read the model cards, and take a site's own version from silent to live and back."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cds.cli._servers import connected
from models.core.errors import LabcardsError

if TYPE_CHECKING:
    from cds.runtime import Runtime
    from cds.store.database import Connection
    from models.core.definition import ActiveVersion
    from models.core.model import Model

ModelId = Annotated[str, typer.Argument(metavar="MODEL")]


def _running() -> Mapping["ActiveVersion", "Model"]:
    from cds.scoring.registry import active_versions
    from cds.settings import load_settings
    from models.catalogue import shipped

    settings = load_settings()
    if settings.database_url is None and not (settings.home / "postgres").exists():
        # Nothing has been stored, and reading a model card is no reason to install a database.
        models = shipped(settings.parameters)
        return {
            active: models[active.model] for active in active_versions(settings.modes, models.values(), [])
        }
    with connected() as (runtime, connection):
        return runtime.registry.active(connection).models


def list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_()


def list_() -> None:
    """Show the versions that run, as `cds models` alone does."""
    for active, model in _running().items():
        card, role = model.definition.card, "silent" if active.silent else "live"
        print(f"{active.model}  {active.version}  {role}\n  {card.title}. {card.use}\n")
    print("`cds models show MODEL` prints the whole model card.")


def show(model: ModelId, version: Annotated[str | None, typer.Argument()] = None) -> None:
    """Print a model card: use, inputs, method, each parameter's grade, validation and limits."""
    from models.describe import describe

    if version:
        from cds.store.record import versions

        with connected() as (runtime, connection):
            found = [runtime.registry.model(model, versions.resolve(connection, model, version))]
    else:
        running = _running()
        found = [it for active, it in running.items() if active.model == model]
        if not found:
            raise LabcardsError(
                f"No model {model!r} runs. These do: {', '.join({it.model: 0 for it in running})}."
            )
    print(describe(found[0], level=1))


def add(file: Path) -> None:
    """Store a model file, and run it silently beside the live version."""
    from cds.scoring.own_files import own_model
    from cds.settings import load_settings
    from cds.store.record import versions

    model = own_model(file, load_settings())
    with connected() as (runtime, connection):
        before = _templates(runtime, connection)
        versions.add(connection, model)
        changed = [key for key, url in _templates(runtime, connection).items() if before.get(key) != url]
    print(f"{model.id} {model.version} now runs silently. Next: cds models compare {model.id}")
    if changed:
        print(
            f"It needs more data, so the prefetch for {', '.join(changed)} has changed. "
            "Where an analyst typed the prefetch in, update it from `cds doctor` before you promote."
        )


def _templates(runtime: "Runtime", connection: "Connection") -> dict[str, str]:
    from hooks.discovery import templates

    return templates(runtime.registry.active(connection).searches)


def compare(model: ModelId) -> None:
    """Count the current and the silent versions' results on the same charts."""
    from cds.scoring.trials import candidates, current_version

    with connected() as (runtime, connection):
        tried = candidates(runtime.registry, connection, model)
        current = current_version(runtime.registry, connection, model)
        if not tried and not (current and runtime.settings.modes.get(model) == "silent"):
            raise LabcardsError(f"No version of {model} runs silently. Add one with `cds models add FILE`.")
        for version in tried or [str(current)]:
            print(*_agreement(runtime, connection, model, version), sep="\n")


def _agreement(runtime: "Runtime", connection: "Connection", model: str, version: str) -> Iterator[str]:
    from cds.scoring.trials import current_version, trial_of
    from cds.store.record import trials

    find, current = runtime.registry.model, current_version(runtime.registry, connection, model)
    other = find(model, current) if current and current != version else None
    rows = trials.pairs(connection, trial_of(connection, find(model, version), other)) if other else []
    if rows:
        role = "live" if runtime.settings.modes.get(model, "on") == "on" else "current"
        agreed = sum(it.charts for it in rows if it.result == it.other_result)
        total = sum(it.charts for it in rows)
        same = f"the same result as {role} on {agreed} of {total} charts"
        yield f"{model} {version}: {same} ({role} is {current})"
        yield f"  {role:<20}{'this version':<20}{'charts':>8}"
        yield from (f"  {it.other_result:<20}{it.result:<20}{it.charts:>8}" for it in rows)
        advised, before = sum(it.advised for it in rows), sum(it.other_advised for it in rows)
        if advised or before:
            yield f"  It has advice for {advised} of these charts, and the {role} version for {before}."
    elif own := trials.pairs(connection, trials.Trial(model, version, None)):
        why = "has no live version to compare with" if current is None else "is the current version"
        why = f"has not yet met {current} on a chart" if other else why
        yield f"{model} {version} {why}. Its own results:"
        yield from (f"  {it.result:<20}{it.charts:>8}" for it in own)
    else:
        advice = f"Wait for hooks or jobs, or run `cds backtest EXPORT --against {model}@{version}`."
        yield f"{model} {version} has scored nobody yet. {advice}"


def promote(
    model: ModelId,
    version: str,
    unscored: Annotated[
        bool, typer.Option("--unscored", help="Promote it though it has scored nobody here.")
    ] = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why, or on whose decision. It is kept in the log.")
    ] = None,
) -> None:
    """Show the evidence for a stored version, and make it live with no restart."""
    from cds.store.record import trials, versions
    from models.core.text import plain

    with connected() as (runtime, connection):
        version = versions.resolve(connection, model, version)
        runtime.registry.model(model, version)  # fail here, not in the service, if it cannot run
        scored = trials.patients_scored(connection, model, version)
        validated = versions.last_validation(connection, model, version)
        shipped = runtime.registry.shipped.get(model)
        # Going back must never be the hard way.
        returns = versions.has_been_live(connection, model, version) or (
            shipped and shipped.version == version
        )
        if not (scored or validated or returns or unscored):
            raise LabcardsError(
                f"{model} {version} has scored nobody here, so it is not promoted. Let it run silently, or "
                "run `cds screen` on an export. If it has only new wording, or `cds backtest` is your "
                "evidence, give --unscored, and say so with --reason."
            )
        evidence = [f"{model} {version} has scored {scored:,} patient{'s' * (scored != 1)} in the record."]
        if scored:
            evidence += _agreement(runtime, connection, model, version)
        if validated:
            when, by, summary = validated
            evidence.append(f"\nValidated on {when.astimezone():%Y-%m-%d} by {by}:\n{summary}\n")
        else:
            evidence.append("No validation against outcomes is stored for it. `cds validate` makes one.")
        print(shown := "\n".join(evidence))
        versions.promote(connection, model, version, shown, reason and plain(reason))
        mode = runtime.settings.modes.get(model, "on")
    print(f"{model} {version} is live." + ("" if mode == "on" else f" CDS_MODES still keeps it {mode}."))


def rollback(model: ModelId) -> None:
    """Undo the last promotion."""
    from cds.store.record import versions

    with connected() as (runtime, connection):
        gone = versions.roll_back(connection, model)
        live = runtime.registry.active(connection).live.get(model)
    print(f"{model} {gone} is withdrawn. " + (f"{live.version} is live." if live else "No version is live."))


def retire(model: ModelId, version: str) -> None:
    """Stop running a silent version. It stays stored."""
    from cds.store.record import versions

    with connected() as (_, connection):
        version = versions.resolve(connection, model, version)
        versions.retire(connection, model, version)
    print(f"{model} {version} no longer runs silently.")
