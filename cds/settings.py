"""Settings, from `cds.toml`, overridden by files in `CDS_SECRETS_DIR`, then by `CDS_*` variables."""

import os
import re
import tomllib
from collections.abc import Collection
from datetime import time
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from cds.urls import base_url, chart_template, filled, secure_url, server_address
from fhir_mappings.order_codes import OrderCode
from hooks.feedback import REASONS
from models.core.errors import LabcardsError
from models.core.vocabulary import ORDERS

Mode = Literal["on", "silent", "off"]
BaseUrl = Annotated[str, AfterValidator(base_url)]
SecureUrl = Annotated[str, AfterValidator(secure_url)]
SecureBaseUrl = Annotated[BaseUrl, AfterValidator(secure_url)]


def _one_of(names: Collection[str]) -> AfterValidator:
    def known(name: str) -> str:
        if name not in names:
            raise ValueError(f"must be one of {', '.join(sorted(names))}")
        return name

    return AfterValidator(known)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Client(Section):
    """An EHR that may call the service."""

    issuer: str
    jwks_url: SecureUrl
    # The one server whose patients it speaks of, also when a request names none.
    fhir_server: BaseUrl | None = None
    audience: str | None = Field(default=None, min_length=1)  # an `aud` that it may use for every endpoint
    override_reasons: dict[str, Annotated[str, _one_of(REASONS)]] = {}  # what its own codes mean


class BackendClient(Section):
    """Our registration with one server, for SMART Backend Services."""

    server: SecureBaseUrl
    token_url: SecureUrl
    client_id: str
    private_key: Path  # PEM: RSA, or EC on P-384
    key_id: str
    scope: str | None = None  # by default, the least that the work needs


class InterfaceEngine(Section):
    """A sender that may say which of one server's patients to look at."""

    fhir_server: BaseUrl
    secret: SecretStr = Field(min_length=32)
    identifier_systems: dict[str, str] = {}  # by HL7 v2 assigning authority, the preferred first


class Registration(Section):
    """Labcards as a client of an authorisation server. With no secret it is a public client."""

    client_id: str
    client_secret: SecretStr | None = None


class OpenId(Registration):
    issuer: SecureUrl
    scope: str = "openid profile"
    user_claim: str = "preferred_username"
    roles_claim: str = "roles"
    worklist_role: str = "labcards-worklist"
    monitoring_role: str = "labcards-monitoring"
    session_minutes: int = Field(default=60, ge=1, le=24 * 60)
    post_logout_redirect_uri: SecureUrl | None = None  # no default: a provider refuses one not registered


class SmartApp(Registration):
    fhir_server: SecureBaseUrl
    scope: str | None = None  # by default, to read what the live models need


FETCH_SHARE = 0.6  # of `deadline_ms`


def _signing_secret(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(
        r"whsec_([A-Za-z0-9+/]{4}){8,21}([A-Za-z0-9+/]{2}(==|[A-Za-z0-9+/]=))?", secret.get_secret_value()
    ):
        raise ValueError(
            "must be whsec_ and then 24 to 64 bytes in base64, as from `openssl rand -base64 32`"
        )
    return secret


class Webhook(Section):
    """Where serious worklist entries are sent."""

    url: SecureUrl
    secret: Annotated[SecretStr, AfterValidator(_signing_secret)]


def _source(name: str) -> str:
    return base_url(name) if "://" in name else name


def _origin(url: str) -> str:
    """It goes into a Content-Security-Policy, where a space or a semicolon would mean more."""
    if not re.fullmatch(r"https?://(\*\.)?[\w.-]+(:\d+)?", origin := base_url(url), re.ASCII):
        raise ValueError("must be an origin with no path, such as https://ehr.example.org")
    return origin


def _default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "labcards"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CDS_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    home: Path = Field(default_factory=_default_home)
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None

    public_url: BaseUrl | None = None
    clients: list[Client] = []
    fhir_servers: list[BaseUrl] = []
    cors_origins: list[BaseUrl] = []
    deadline_ms: int = Field(default=500, ge=50, le=60_000)
    fetch_deadline_ms: int | None = Field(default=None, ge=50, le=60_000)
    dated_prefetch: bool = False
    max_pending_hooks: int = Field(default=256, ge=1)

    mappings: list[Path] = []
    order_codes: dict[Annotated[str, _one_of(ORDERS)], OrderCode] = {}
    wide_searches: bool = False
    accepted_gaps: list[str] = []
    modes: dict[str, Mode] = {}
    parameters: dict[str, dict[str, Any]] = {}
    sitting_minutes: float = Field(default=30, ge=0)
    repeat_after_hours: float = Field(default=inf, ge=0)
    override_days: float = Field(default=inf, ge=0)
    retention_days: int | None = Field(default=None, ge=1)

    backend_clients: list[BackendClient] = []
    export_file_hosts: dict[BaseUrl, list[SecureBaseUrl]] = {}  # by FHIR server
    # Ask after an export this often, though its 202 suggests longer. A 429 is always heeded.
    export_poll_seconds: float | None = Field(default=None, ge=0.5)
    interface_engines: list[InterfaceEngine] = []
    write_back: list[BaseUrl] = []
    fhir_calls: int = Field(default=4, ge=1, le=100)
    settle_seconds: float = Field(default=1.5, ge=0, le=30)
    sweep_seconds: float = Field(default=300, ge=1)
    sweep_overlap_seconds: float = Field(default=600, ge=1, le=86_400)
    nightly_at: time = time(2)

    record_number_systems: list[str] = []
    chart_urls: dict[
        Annotated[str, AfterValidator(_source)], Annotated[str, AfterValidator(chart_template)]
    ] = {}
    webhook: Webhook | None = None
    task_servers: list[BaseUrl] = []
    alert_levels: list[Literal["critical", "warning", "info"]] = ["critical", "warning"]

    frame_ancestors: list[Annotated[str, AfterValidator(_origin)]] = []
    oidc: OpenId | None = None
    smart_apps: list[SmartApp] = []

    @property
    def fetch_seconds(self) -> float:
        """How long a hook may spend on the FHIR server. The rest is for scoring and recording."""
        whole = self.fetch_deadline_ms or (
            self.deadline_ms if "deadline_ms" in self.model_fields_set else 5000
        )
        return (whole - (1 - FETCH_SHARE) * min(whole, self.deadline_ms)) / 1000

    def allowed_server(self, url: str) -> str:
        """The one spelling of a server that may be called."""
        if (server := server_address(url)) not in self.fhir_servers:
            raise LabcardsError(
                f"{server} is not in CDS_FHIR_SERVERS, so it is not called. "
                f"""Set CDS_FHIR_SERVERS='["{server}"]' here and on each jobs worker."""
            )
        return server

    def chart_url(self, server: str, patient: str, record_number: str) -> str | None:
        template = self.chart_urls.get(server)
        return template and filled(template, patient=patient, record_number=record_number)

    def for_demo(self) -> Self:
        """With servers of its own, so that no made-up patient is among real ones."""
        apart = {"home": self.home / "demo", "database_url": None, "redis_url": None}
        return self.model_copy(update=apart | {"webhook": None, "task_servers": []})

    @model_validator(mode="after")
    def _tasks_only_where_we_may_call(self) -> Self:
        if set(self.task_servers) - set(self.fhir_servers):
            raise ValueError("each of task_servers must also be in fhir_servers")
        return self

    @model_validator(mode="after")
    def _both_servers_or_neither(self) -> Self:
        if (self.database_url is None) != (self.redis_url is None):
            raise ValueError("set both CDS_DATABASE_URL and CDS_REDIS_URL, or neither")
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        secrets = _secret_files(file_secret_settings)
        return init_settings, env_settings, secrets, TomlConfigSettingsSource(settings_cls, "cds.toml")


def _secret_files(source: PydanticBaseSettingsSource) -> PydanticBaseSettingsSource:
    """Each is named as its variable is."""
    folder = os.environ.get("CDS_SECRETS_DIR") or None
    try:
        # The library passes over what it cannot read, and Labcards would then start a database of its own.
        for file in Path(folder).iterdir() if folder else ():
            if file.name.upper().startswith("CDS_"):
                if not file.resolve().is_relative_to(file.parent.resolve()):
                    raise LabcardsError(f"{file} is a link that leads out of CDS_SECRETS_DIR.")
                if not file.read_bytes().strip():
                    raise LabcardsError(f"{file}, in CDS_SECRETS_DIR, is empty.")
        return NestedSecretsSettingsSource(source, secrets_dir=folder)
    except OSError as error:
        raise LabcardsError(f"CDS_SECRETS_DIR: {error.filename} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LabcardsError("CDS_SECRETS_DIR holds a file that is not UTF-8 text.") from None


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Not str(error): that repeats the values, and some are passwords.
        problems = (" ".join([*map(str, item["loc"]), item["msg"]]) for item in error.errors())
        raise LabcardsError(f"Bad setting: {'; '.join(problems)}") from None
    except SettingsError as error:
        raise LabcardsError(f"Bad setting: {error}. Lists and tables are written as JSON.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise LabcardsError(f"cds.toml cannot be read: {error}") from None
