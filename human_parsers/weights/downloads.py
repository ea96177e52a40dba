"""Download weights from a pinned location on first use, and verify their SHA-256."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from manifests.support.console import note
from manifests.support.errors import InputError, warn_about_scores
from manifests.support.hashes import file_sha256
from manifests.support.records import Record

FOLDER_VARIABLE = "HUMAN_PARSING_C_MODELS"
HUB = "https://huggingface.co"


def models_folder() -> Path:
    """Return the folder where a user can put weight files that they downloaded manually.

    This folder is searched before the Hugging Face cache, and before anything is downloaded.
    """
    import pooch

    return Path(os.environ.get(FOLDER_VARIABLE) or pooch.os_cache("human-parsing-c")).expanduser()


def how_to_log_in(error: BaseException | None) -> str:
    """Return advice on logging in to Hugging Face, if a gated repository caused the error.

    For any other error, return an empty string.
    """
    from huggingface_hub.errors import GatedRepoError

    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    advice = (
        " The repository is gated: accept its terms on its page on the hub, and then log in with "
        "`hf auth login` or set HF_TOKEN."
    )
    return advice if error else ""


class Download(Record):
    """The download location and the expected SHA-256 of a weights file.

    The file is in a repository on the Hugging Face hub or, if `site` is set, at `site/file`.
    """

    repository: Annotated[str, Field(pattern=r"^[\w-]+/[\w.-]+$")]
    revision: str = "main"
    site: str | None = None
    file: str
    # A file with no known hash is never downloaded automatically.
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    beside: tuple[str, ...] = ()  # configuration files that must be in the same folder

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.site and self.beside:
            raise ValueError(
                "`beside` works only for files on the Hugging Face hub: remove `beside` or `site`"
            )
        return self

    @property
    def url(self) -> str:
        """Return the URL from which the weights file can be downloaded."""
        return f"{self.site or f'{HUB}/{self.repository}/resolve/{self.revision}'}/{self.file}"

    @property
    def place(self) -> Path:
        """Return the path in the local models folder where the weights file is looked for first."""
        return models_folder() / self.repository.partition("/")[2] / Path(self.file).name

    def checked_file(self, given: Path | None = None) -> Path:
        """Return the local path of the weights file, after verifying its SHA-256.

        `given` is the user's copy of the file, or a folder that contains it. Without `given`, the
        file comes from the models folder or is downloaded. If no hash is known, the file is never
        downloaded, and a local copy is accepted with a warning.
        """
        if given:
            path = given / self.place.name if given.is_dir() else given
        else:
            path = self.place if self.place.is_file() else self._fetched()
        for needed in (path, *(path.with_name(name) for name in self.beside)):
            if not needed.is_file():
                raise InputError(f"{needed} does not exist. {self._download_advice(path)}")
        if self.sha256 is None:
            warn_about_scores(
                f"No hash is known for {path.name}, so it cannot be verified as the right file."
            )
            return path
        found = file_sha256(path)
        is_cached = not given and (self.site or path != self.place)  # not put there by the user
        if found != self.sha256 and is_cached:
            note(f"The cached {path.name} has the wrong SHA-256, so it is fetched again.")
            path = self._fetched(again=True)
            found = file_sha256(path)
        if found != self.sha256:
            raise InputError(
                f"{path} is damaged or is another file: its SHA-256 is {found}, and not "
                f"{self.sha256}. {self._download_advice(path if given else self.place)}"
            )
        return path

    def _fetched(self, *, again: bool = False) -> Path:
        """Download the file unless it is cached, and return its path.

        `again` means that the cached copy is damaged and must be replaced.
        """
        if self.sha256 is None:
            cause = f"No hash is known for {self.place.name}, so it is not fetched for you."
            raise InputError(f"{cause} {self._download_advice(self.place)}")
        try:
            return self._from_site() if self.site else self._from_hub(again=again)
        except (ModuleNotFoundError, InputError):
            raise
        except Exception as error:  # the type depends on which HTTP library is used
            cause = f"{self.repository} could not be fetched ({type(error).__name__})."
            cached = " The cached file has the wrong SHA-256." if again else ""
            remedies = f"{how_to_log_in(error)} {self._download_advice(self.place)}"
            raise InputError(cause + cached + remedies) from error

    def _from_site(self) -> Path:
        import pooch

        try:
            return Path(pooch.retrieve(self.url, self.sha256, self.place.name, self.place.parent))
        except ValueError as error:
            cause = f"The file that arrived does not have the SHA-256 {self.sha256}."
            raise InputError(f"{cause} {self._download_advice(self.place)}") from error

    def _from_hub(self, *, again: bool) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if not try_to_load_from_cache(self.repository, self.file, revision=self.revision):
            note(f"Fetching {self.repository} from the Hugging Face hub, into its cache.")
        for name in self.beside:
            hf_hub_download(self.repository, name, revision=self.revision)
        return Path(
            hf_hub_download(
                self.repository, self.file, revision=self.revision, force_download=again
            )
        )

    def _download_advice(self, place: Path) -> str:
        others = f", with {' and '.join(self.beside)} beside it" if self.beside else ""
        return f"Download {self.url}, and put it at {place}{others}."
