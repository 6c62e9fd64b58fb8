"""What `Points` keeps between calls."""

from typing import Any, TypeAlias

Cache: TypeAlias = dict[Any, Any]
