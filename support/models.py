"""The base of typed, stored state."""

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """Its fields are a stored format: renaming one, or changing its meaning, needs a migration."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, defer_build=True)
