"""The model versions that run together, and the data that they need between them."""

from collections.abc import Callable, Iterable, Mapping, Set
from functools import cached_property
from itertools import chain
from typing import Any

from msgspec.structs import replace

from cds.scoring.windows import read_since, widest_windows
from cds.settings import FETCH_SHARE, Settings
from fhir_mappings.searches import IDENTIFIER, is_laboratory, searches, wide_searches
from fhir_mappings.terminology import TEXT, Terminology
from hooks.discovery import SERVICES, service_id, services
from hooks.prefetch import Wanted
from hooks.wire import HookRequest, request_decoder
from models.core.chart import DAY, Chart
from models.core.definition import ActiveVersion
from models.core.model import Model
from models.core.vocabulary import ANALYTES


class ActiveModels:
    def __init__(
        self,
        models: Mapping[ActiveVersion, Model],
        terminology: Terminology,
        shipped: Iterable[Model] | None,
        settings: Settings,
    ) -> None:
        self.models, self._terminology, self._settings = models, terminology, settings
        self.live = {version.model: model for version, model in models.items() if not version.silent}
        self.titles = {model.id: model.definition.card.title for model in models.values()}
        self.windows = widest_windows(tuple(models.values()))
        inputs = [item for model in models.values() for item in model.all_inputs]
        self.days = {name: seconds / DAY for name, seconds in self.windows.items()}
        usual = None if shipped is None else [name for model in shipped for name in model.windows]
        self.searches = searches(inputs, terminology, usual)
        self.wide = wide_searches(self.searches)
        # A site that maps a result by its name has results that no search by code finds.
        self.always_wide = settings.wide_searches or any(
            system == TEXT and codes[0].name in ANALYTES for (system, _), codes in terminology.codes.items()
        )
        self.searches += self.wide * self.always_wide
        by_identifier = (replace(it, key=IDENTIFIER, parameters={}) for it in self.wide[:1])
        # Where a server may hide results, besides those that every hook searches.
        self.places = {it.key: it for it in (*self.wide * (not self.always_wide), *by_identifier)}
        self.codes = frozenset(token.rpartition("|")[2] for it in self.searches for token in it.codes)
        self.prefetch_seconds = FETCH_SHARE * settings.deadline_ms / 1000
        self.accepted_gaps = frozenset(settings.accepted_gaps)
        self.resource_types = sorted({"Patient", *(it.resource_type for it in (*self.searches, *self.wide))})
        self._alone: dict[str, ActiveModels] = {}
        self._since: tuple[float, dict[str, float]] = 0, {}

    def alone(self, model: str) -> "ActiveModels":
        """One model's versions, for its own service. Its prefetch has only its own codes."""
        if model not in self._alone:
            own = {version: it for version, it in self.models.items() if version.model == model}
            self._alone[model] = ActiveModels(own, self._terminology, None, self._settings)
        return self._alone[model]

    @cached_property
    def services(self) -> list[dict[str, Any]]:
        dated = self._settings.dated_prefetch
        own = (
            services(self.alone(model).searches, dated, model, title) for model, title in self.titles.items()
        )
        return [*services(self.searches, dated), *chain.from_iterable(own)]

    @cached_property
    def endpoints(self) -> dict[str, tuple[str, str]]:
        """By a service's id, its hook, and its model if it has only one."""
        return {
            service_id(hook, model): (hook, model)
            for model in ("", *self.titles)
            for hook in SERVICES.values()
        }

    @cached_property
    def decoder(self) -> Callable[[bytes], HookRequest]:
        return request_decoder(self.searches)

    def _in_scope(self, patient: Chart | None) -> list[Model]:
        return [it for it in self.models.values() if patient is None or it.out_of_scope(patient) is None]

    def screening(self, patient: Chart) -> Wanted:
        """What decides whether a model could speak. Of its lesser sources, only those that come cheap."""
        models = self._in_scope(patient)
        names = frozenset[str]().union(*(it.screening for it in models))
        gates = {item.name for it in models for item in it.inputs if item.role == "gate"}
        return lambda search: names if search.resource_type in ("Observation", "Condition") else gates

    def needed(self, screened: Chart) -> Wanted:
        names = widest_windows(tuple(it for it in self._in_scope(screened) if it.needs_more(screened))).keys()
        return lambda _: names

    def lacks_a_gate(self, screened: Chart, supplied: Set[str]) -> bool:
        """Whether no model could speak, and the result that one rests on is not among those supplied."""
        lacking = (it for it, gate in self._laboratory_gates if gate not in supplied)
        return any(it.out_of_scope(screened) is None for it in lacking) and not any(
            it.needs_more(screened) for it in self._in_scope(screened)
        )

    @cached_property
    def _laboratory_gates(self) -> list[tuple[Model, str]]:
        first = {it: next((i.name for i in it.inputs if i.role == "gate"), "") for it in self.models.values()}
        return [(model, gate) for model, gate in first.items() if is_laboratory(gate)]

    def everything(self, patient: Chart | None) -> Wanted:
        """Only for models that the patient's age allows: an adult's temperatures are not worth the wait."""
        names = widest_windows(tuple(self._in_scope(patient))).keys()
        return lambda _: names

    def since(self, now: float) -> dict[str, float]:
        if not 0 <= now - self._since[0] <= 60:
            self._since = now, read_since(self.windows, now)
        return self._since[1]
