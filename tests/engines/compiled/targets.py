from gramian._engines.host.compiled.target import Target

LINUX, WINDOWS = "x86_64-unknown-linux-gnu", "x86_64-pc-windows-msvc"
TARGETS = {
    "AVX-512": Target(LINUX, "skylake-avx512", "+avx2,+avx512f"),
    "AVX-512 on Windows": Target(WINDOWS, "znver4", "+avx2,+avx512f,+sse4a"),
    "AVX2": Target(LINUX, "haswell", "+avx2,+fma,-avx512f"),
    "AVX2 on Windows": Target(WINDOWS, "haswell", "+avx2,+fma"),
    "SSE": Target(LINUX, "x86-64", ""),
    "NEON": Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
    "NEON on macOS": Target("arm64-apple-darwin", "apple-m1", ""),
}
