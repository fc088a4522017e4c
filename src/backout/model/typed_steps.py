"""Steps that name a service call instead of a command line."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from backout.model.base import Input

Manifests = str | dict[str, Any] | list[dict[str, Any]]
"""A file or folder in the workspace, one object, or a list of objects."""


class AwsStep(Input):
    """One API call. `operation` may be `CreateBucket`, `create_bucket` or `create-bucket`."""

    tool: ClassVar[str] = "aws-api"
    """Names the recorder, here and in each of these steps."""
    service: str
    operation: str
    params: dict[str, Any] = Field(default_factory=dict)
    region: str | None = None
    profile: str | None = None
    endpoint_url: str | None = None

    @property
    def summary(self) -> str:
        return f"aws {self.service} {self.operation}"


class KubernetesStep(Input):
    """Apply or delete manifests."""

    tool: ClassVar[str] = "kubectl"
    apply: Manifests | None = None
    delete: Manifests | None = None
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    server_side: bool = False

    @model_validator(mode="after")
    def _has_one_verb(self) -> Self:
        if (self.apply is None) == (self.delete is None):
            raise ValueError("give exactly one of apply and delete")
        return self

    @property
    def summary(self) -> str:
        verb, what = ("delete", self.delete) if self.apply is None else ("apply", self.apply)
        return f"kubernetes {verb} {what if isinstance(what, str) else '(inline manifests)'}"


class TerraformStep(Input):
    """Apply or destroy an initialised configuration."""

    action: Literal["apply", "destroy"] = "apply"
    dir: str = "."
    vars: dict[str, Any] = Field(default_factory=dict)
    var_files: list[str] = Field(default_factory=list)
    targets: list[str] = Field(default_factory=list)
    program: Literal["terraform", "tofu"] = "terraform"

    @property
    def tool(self) -> str:
        return self.program

    @property
    def summary(self) -> str:
        return f"{self.program} {self.action} in {self.dir}"


class CustomStep(Input):
    """An action that a plugin registered."""

    name: str
    params: dict[str, Any] = Field(default_factory=dict)

    @property
    def tool(self) -> str:
        return self.name

    @property
    def summary(self) -> str:
        return self.name
