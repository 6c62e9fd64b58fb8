"""The processor that code is made for."""

from typing import NamedTuple


class Target(NamedTuple):
    """LLVM's names for a system, a processor and its features, as in "+avx2,-avx512f"."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @property
    def adds_beside_multiplying(self) -> bool:
        """Whether a subtraction is nearly free next to a multiply-add. Only AMD has SSE4a."""
        return self.has("sse4a")

    @property
    def instruction_set(self) -> str:
        return {64: "AVX-512", 32: "AVX2"}.get(self.vector_bytes, "NEON" if self.is_arm else "SSE")
