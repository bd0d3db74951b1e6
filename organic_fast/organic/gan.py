"""`GAN`: a generator and a discriminator, to train or to reconstruct with."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..api.result import Result
from ..backends.choice import choose_device
from ..backends.interface import Rates
from ..engine.recipes import RECIPES, Recipe
from ..errors import InputError, check_integer, check_number, check_positive, checks_flags
from ..files import PathLike, as_path, refuse_existing
from ..io.results import check_free
from ..io.sources import Source
from ..lists import MAX_GRID_POINTS
from ..physics.observations import Observations
from ..physics.sparco import SPARCO
from ..plots import save_figure
from ..plots.clusters import labelled_image
from ..prior.keras import import_keras
from ..prior.networks import Discriminator, Generator
from ..prior.prior import Prior
from ..rng import MAX_SEED
from ..torch_state import default_torch_state, single_precision
from ..training.adversarial import AdversarialSettings
from . import runs
from .cube import Cube
from .data import Data
from .epochs import FINAL, Epochs, epoch_name
from .filtering import write_filtered
from .input_images import InputImages
from .networks import model_files, untrained, write_model

_UPSTREAM_LATENT = 100
_MAX_EPOCHS = 1_000_000


class GAN:
    """The networks in the Keras files `gen` and `dis`, or else untrained ones of `npix` and `noiselength`.

    The Adam settings serve both training and reconstruction. `log_plot_vis` plots V2 on a logarithmic axis.
    `train_disc` and `tf_verbose` change nothing. `seed` fixes untrained weights and `get_random_image`.
    """

    @checks_flags
    def __init__(
        self,
        gen: PathLike = "",
        dis: PathLike = "",
        npix: int = 128,
        train_disc: bool = False,
        noiselength: int = 100,
        adam_lr: float = 1e-4,
        adam_beta1: float = 0.91,
        reset_opt: bool = True,
        amsgrad: bool = True,
        tf_verbose: bool = False,
        log_plot_vis: bool = False,
        *,
        seed: int = 0,
    ) -> None:
        if dis and not gen:
            raise InputError("dis was given without gen. Give both files, or the generator's alone.")
        self.adam_lr = check_positive("adam_lr", adam_lr)
        self.adam_beta1 = check_number("adam_beta1", adam_beta1, 0, 0.9999)
        self.reset_opt, self.amsgrad, self.log_plot_vis = reset_opt, amsgrad, log_plot_vis
        seed = check_integer("seed", seed, 0, MAX_SEED)
        self.prior = import_keras(gen, dis or None) if gen else untrained(npix, noiselength, seed)
        self.trained = bool(gen)
        self.save_dir: PathLike = "./saved_models/"
        self.data: Data | None = None  # of the last reconstruction
        self._random = np.random.default_rng(seed)
        self._saved: set[Path] = set()  # this object's own model files, which it may replace
        self._scene: tuple[float | None, SPARCO | None] = None, None  # the last run's pixel size and stars

    @classmethod
    def pretrained(cls, prior: Prior | PathLike = "disc", **options: Any) -> "GAN":
        """A shipped prior ("disc", "pinwheel" or "star"), a prior file or a `Prior`. `options` are those of `GAN`."""
        if fixed := sorted(options.keys() & {"gen", "dis", "npix", "noiselength"}):
            raise InputError(f"The prior fixes the networks, so leave out {' and '.join(fixed)}.")
        gan = cls(npix=8, **options)
        gan.prior, gan.trained = Prior.load(prior), True
        return gan

    @property
    def gen(self) -> Generator:
        """A PyTorch module, where upstream has a Keras model."""
        return self.prior.generator

    @property
    def dis(self) -> Discriminator | None:
        return self.prior.discriminator

    @property
    def npix(self) -> int:
        return self.prior.npix

    @property
    def noiselength(self) -> int:
        return self.prior.generator.spec.latent

    @default_torch_state()
    @checks_flags
    def image_reconstruction(
        self,
        data_files: Source | Observations,
        sparco: SPARCO | None,
        data_dir: PathLike = "./",
        mu: float | Sequence[float] = 1.0,
        epochs: int | Sequence[int] = 50,
        nrestart: int | Sequence[int] = 50,
        reinit_gen: bool = False,
        boot: bool = False,
        ps: float | Sequence[float] = 0.6,
        use_low_cp_approx: bool | Sequence[bool] = False,
        grid: bool = False,
        diagnostics: bool = False,
        name: PathLike = "",
        overwrite: bool = False,
        synth_obs_dir: PathLike | None = None,
        *,
        backend: str = "auto",
        fourier: str = "exact",
        seed: int = 0,
        latents: ArrayLike | None = None,
        precision: str = "auto",
        device: str | torch.device | None = None,
        progress: bool = True,
        nboot: int | None = None,
    ) -> Result | list[Result]:
        """Reconstruct, write the files in `name/img_rec/`, and return the result.

        A list for `mu`, `epochs`, `ps`, `nrestart`, `use_low_cp_approx` or a SPARCO value runs every combination,
        whatever `grid` says.
        `boot` fits a resample of the data, or `nboot` of them. With a list or `nboot`, each run has a folder such as
        `img_rec_mu=0.1_boot=2`, and the results come as a list in which the last name varies fastest.
        The other keyword-only options are those of `reconstruct`.
        """
        if not self.trained:
            raise InputError(
                "These networks are untrained, so their images would mean nothing. Use GAN.pretrained('disc'), "
                "give gen= and dis=, or call train first."
            )
        draws: int | range = int(boot)
        if nboot is not None and boot:
            draws = range(1, check_integer("nboot", nboot, 1, MAX_GRID_POINTS) + 1)
        elif nboot is not None:
            warnings.warn("nboot has no effect without boot=True.", stacklevel=4)
        axes = {"mu": mu, "epochs": epochs, "ps": ps, "nrestart": nrestart, "use_low_cp_approx": use_low_cp_approx}
        self.data = Data(data_dir, data_files, boot, synth_obs_dir=synth_obs_dir, seed=seed)
        planned = runs.checked_runs(
            as_path(name),
            self.data.observations,
            sparco,
            axes,
            draws,
            prior=self.prior,
            recipe=self._recipe(reinit_gen),
            backend=backend,
            fourier=fourier,
            seed=seed,
            latents=latents,
            precision=precision,
            device=device,
            progress=progress,
        )
        for run in planned:
            check_free(run.folder, overwrite)
        results = []
        for run, result in zip(planned, runs.results(planned), strict=True):
            results.append(result)
            runs.save(result, run.folder, overwrite, diagnostics, self.log_plot_vis)
            self._scene = result.ps, result.sparco
            if progress:
                print(f"{run.folder}\n{result}", flush=True)
        return results[0] if planned[0].folder.name == runs.FOLDER else results

    def _recipe(self, reinit_gen: bool) -> Recipe:
        recipe, rate = RECIPES["upstream"], self.adam_lr
        rates = Rates(dense=rate, convs=rate, norms=rate, output=rate)
        stage = replace(recipe.stages[0], rates=rates, beta1=self.adam_beta1, amsgrad=bool(self.amsgrad))
        return replace(recipe, stages=(stage,), chained=not reinit_gen, keep_optimiser=not self.reset_opt)

    @default_torch_state()
    @single_precision()
    @checks_flags
    def train(
        self,
        input_images: InputImages,
        save_dir: PathLike = "./saved_models/",
        nepochs: int = 2000,
        nbatch: int = 50,
        overtrain_discr: int = 1,
        plot_epochs: int = 25,
        use_1sided_label_smooth: bool = False,
        save_epochs: Sequence[int] = [],
        *,
        seed: int = 0,
        device: str | torch.device | None = None,
        progress: bool = True,
        overwrite: bool = False,
    ) -> Prior:
        """Train both networks in batches of `nbatch`, save them in `save_dir`, and return them as a `Prior`.

        Epochs count from 0. The same call resumes an interrupted training.
        """
        if not isinstance(input_images, InputImages):
            raise InputError(f"input_images must be an InputImages, not {input_images!r:.80}.")
        if input_images.npix != self.npix:
            raise InputError(f"The networks take {self.npix} pixels, so give InputImages imagesize={self.npix}.")
        nepochs = check_integer("nepochs", nepochs, 1, _MAX_EPOCHS)
        plot_epochs = check_integer("plot_epochs", plot_epochs, 1, _MAX_EPOCHS)
        saves = {check_integer("Each of save_epochs", epoch, 0, _MAX_EPOCHS) for epoch in np.ravel(save_epochs)}
        if late := {epoch for epoch in saves if epoch >= nepochs}:
            warnings.warn(f"Epochs count from 0, so save_epochs {sorted(late)} will not be reached.", stacklevel=5)
        adversarial = AdversarialSettings(
            batch=check_integer("nbatch", nbatch, 2, 10_000),
            rate=self.adam_lr,
            beta1=self.adam_beta1,
            amsgrad=bool(self.amsgrad),
            real_label=0.9 if use_1sided_label_smooth else 1,
            background_chance=0,
            discriminator_steps=check_integer("overtrain_discr", overtrain_discr, 1, 1000),
        )
        folder, seed = as_path(save_dir), check_integer("seed", seed, 0, MAX_SEED)
        epochs = Epochs(self.prior, input_images.examples, nepochs, adversarial, seed, choose_device(device), folder)
        self._claim(folder, [FINAL, *map(epoch_name, saves - late)], overwrite or epochs.resumed)
        self.prior = epochs.run(plot_epochs, saves, progress)
        self.trained, self.save_dir = True, save_dir
        return self.prior

    @checks_flags
    def save_model(self, model_name: str, *, overwrite: bool = False) -> None:
        """Write `generator<model_name>` and `discriminator<model_name>` in `save_dir`, beside our prior file."""
        if not isinstance(model_name, str) or Path(f"generator{model_name}").parent != Path():
            raise InputError(f"model_name ends a file's name, so it cannot be {model_name!r}. Set save_dir instead.")
        self._claim(as_path(self.save_dir), [model_name], overwrite)
        write_model(self.prior, as_path(self.save_dir), model_name)

    def _claim(self, folder: Path, names: Iterable[str], overwrite: bool) -> None:
        check_free(folder, overwrite=True)
        files = {path for name in names for path in model_files(folder.resolve(), name)}
        if not overwrite:
            refuse_existing(sorted(files - self._saved))
        self._saved |= files

    @torch.no_grad()
    def get_image(self, noise: ArrayLike) -> np.ndarray:
        """The generator's (n, n) image in [-1, 1], with north toward the last row and east toward the last column.

        `noise` is (1, noiselength). A prior with a shorter vector also takes upstream's (1, 100), and uses its start.
        """
        vector, length = np.array(noise, dtype=np.float32, ndmin=2), self.noiselength
        if vector.shape not in ((1, length), (1, max(length, _UPSTREAM_LATENT))) or not np.isfinite(vector).all():
            raise InputError(f"noise must be finite numbers of shape (1, {length}); its shape is {vector.shape}.")
        return self.prior.generator(torch.from_numpy(vector[:, :length]))[0].numpy()

    def get_random_image(self) -> np.ndarray:
        return self.get_image(self._random.standard_normal(self.noiselength))

    def save_random_image(self, name: PathLike = "random_image.png") -> None:
        self.save_image_from_noise(self._random.standard_normal(self.noiselength), name)

    def save_image_from_noise(self, noise: ArrayLike, name: PathLike = "image.png") -> None:
        self.plot_image(self.get_image(noise)[:, ::-1], name)

    def plot_image(self, img: ArrayLike, name: PathLike = "image.png", ldata_label: str = "") -> None:
        """Plot an image in FITS orientation, with the last reconstruction's pixel size and stars if there was one."""
        image, path = np.asarray(img, dtype=np.float64), as_path(name)
        if image.ndim != 2 or not 0 < len(image) == image.shape[1] or not np.isfinite(image).all():
            raise InputError(f"img must be a square image of finite numbers; its shape is {image.shape}.")
        figure = labelled_image(image, *self._scene, str(ldata_label))
        save_figure(figure, path if path.suffix else f"{path}.png", overwrite=True)

    def filter_pca_cluster(self, cube: Cube, save_dir: PathLike, ncluster: int = 1) -> np.ndarray:
        """Write `cube` without its `ncluster` groups of highest median loss, and the rest's median. Returns that."""
        return write_filtered(cube, as_path(save_dir), ncluster, self.prior)
