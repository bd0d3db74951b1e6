"""Recipes: where restarts begin, the stages that they go through, and how they are stopped and chosen."""

from dataclasses import dataclass, replace

from ..backends.interface import MAX_STEPS, Rates, Stage
from ..errors import InputError, check_choice, check_integer, check_number, checks_flags

MAX_RESTARTS = 100_000


@dataclass(frozen=True)
class Search:
    """Restarts begin at latent vectors that already fit the data: the winners of a tournament."""

    stage: Stage  # which fits the latent vector
    candidates: int  # random vectors scored for each contender, which starts at the best
    contenders: int  # for each restart
    trial_steps: int  # steps of `stage` after which only the best contenders go on

    def __post_init__(self) -> None:
        vars(self).update(
            candidates=check_integer("candidates", self.candidates, 1, 100_000),
            contenders=check_integer("contenders", self.contenders, 1, 1000),
            trial_steps=check_integer("trial_steps", self.trial_steps, 0, MAX_STEPS),
        )


@checks_flags
@dataclass(frozen=True)
class Recipe:
    name: str
    stages: tuple[Stage, ...]
    nrestart: int
    mu: float
    search: Search | None = None  # without one, restarts begin at random latent vectors
    folds: int = 0  # if not zero, cross-validation on this many folds shortens the last stage
    reject_strays: bool = False
    chained: bool = False  # each restart begins with the weights that the one before it left
    keep_optimiser: bool = False  # and with its optimiser's state
    # Settings are per unit of the prior and the data: `Rates.features` and `eps` refer to features with a spread of
    # 1, and `latent_penalty` weighs against chi2 / 2, so that 1 is a standard normal prior on the latent vector.
    relative: bool = False
    as_published: bool = False  # by default, no smearing
    # If not None, the search's winners are only outlines for a pixel field, whose last fit has this many passes.
    passes: int | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            stages=(self.stages,) if isinstance(self.stages, Stage) else tuple(self.stages),
            nrestart=check_integer("nrestart", self.nrestart, 1, MAX_RESTARTS),
            mu=check_number("mu", self.mu, 0),
            folds=check_integer("folds", self.folds, 2, 64) if self.folds else 0,
        )
        if not self.stages or not all(isinstance(stage, Stage) for stage in self.stages):
            raise InputError(f"A recipe's stages must be one Stage or more, not {self.stages!r:.80}.")
        if not isinstance(self.search, Search | None):
            raise InputError(f"A recipe's search must be a Search or None, not {self.search!r:.80}.")

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages) if self.passes is None else self.passes

    @property
    def is_auto(self) -> bool:
        return self.passes is not None

    @property
    def all_stages(self) -> tuple[Stage, ...]:
        """With the search's."""
        return (*([self.search.stage] if self.search else []), *self.stages)

    def ending_after(self, steps: int) -> "Recipe":
        """With a last stage of exactly `steps`, which cools down over the same share of them."""
        if self.is_auto:
            return replace(self, passes=steps)
        last = self.stages[-1]
        cooldown = round(last.cooldown * steps / max(last.steps, 1))
        return replace(self, stages=(*self.stages[:-1], replace(last, steps=steps, cooldown=cooldown)), folds=0)


def _all_weights(steps: int, rate: float, amsgrad: bool) -> Stage:
    return Stage(steps, Rates(dense=rate, convs=rate, norms=rate, output=rate, sparco=0.002), amsgrad=amsgrad)


# The latent fit is brief and leans on its prior. Restarts that still differ average to a better image than restarts
# that all sit on the best model, above all for a source that no model resembles.
_LATENT = Stage(
    40, Rates(latent=0.2, sparco=0.01), "frozen", log_data=True, latent_penalty=20, beta1=0.9, beta2=0.95, cooldown=20
)
# A large eps leaves features that barely affect the data where they are. Tuning the output layer too draws stripes.
_FEATURES = Stage(
    2100, Rates(features=0.06, sparco=0.001), "frozen", log_data=True, beta1=0.9, eps=1e-3, warmup=10, cooldown=700
)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "auto", (_LATENT,), 6, 0, Search(replace(_LATENT, latent_penalty=5), 16, 4, 12), relative=True, passes=240
        ),
        Recipe("fast", (_FEATURES,), 16, 0, Search(_LATENT, 24, 2, 12), folds=6, reject_strays=True, relative=True),
        Recipe("paper", (_all_weights(250, 2e-4, amsgrad=False),), 200, 5, as_published=True),
        Recipe("upstream", (_all_weights(50, 1e-4, amsgrad=True),), 50, 1, chained=True, as_published=True),
    )
}


def choose_recipe(recipe: str | Recipe | None, nrestart: int | None, epochs: int | None, mu: float | None) -> Recipe:
    """A recipe by name, with the user's overrides. `epochs` is the length of the last stage."""
    if recipe is None:  # the discriminator belongs to the recipes that tune the generator
        recipe = "fast" if mu is not None and check_number("mu", mu, 0) else "auto"
    if not isinstance(recipe, Recipe):
        check_choice("recipe", recipe, RECIPES)
        recipe = RECIPES[recipe]
    if epochs is not None:
        recipe = recipe.ending_after(check_integer("epochs", epochs, 0, MAX_STEPS))
    return replace(
        recipe, nrestart=recipe.nrestart if nrestart is None else nrestart, mu=recipe.mu if mu is None else mu
    )
