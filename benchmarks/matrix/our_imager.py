"""organic_fast, for the suite. It chooses its own pixels."""

from typing import Any

from exchange import Candidate, serve

from organic_fast import SPARCO, read_oifits, reconstruct


def image(path: str, star: dict[str, float], **options: Any) -> list[Candidate]:
    result = reconstruct(read_oifits(path), SPARCO(**star), progress=False, **options)
    return [Candidate(result.image, result.ps, chi2=float(result.fdata))]


if __name__ == "__main__":
    serve(image)
