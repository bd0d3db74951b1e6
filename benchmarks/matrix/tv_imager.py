"""The total-variation example, for the suite."""

from exchange import Candidate, serve
from total_variation import reconstruct

from organic_fast import SPARCO, Likelihood, read_oifits  # noqa: F401 (loaded before the clock starts)


def image(path: str, star: dict[str, float], npix: int, ps: float) -> list[Candidate]:
    return [Candidate(reconstruct(read_oifits(path), SPARCO(**star), npix, ps), ps)]


if __name__ == "__main__":
    serve(image)
