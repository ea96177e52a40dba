"""The leaderboard's settings, which its maintainer writes in `site.toml`."""

from pathlib import Path

from pydantic import StrictBool

from manifests.support.formats import Format, VersionedRecord
from manifests.support.records import Name, Text, read_toml, validated

SITE_FILE = "site.toml"


class Site(VersionedRecord):
    """The contents of `site.toml`: the leaderboard's title, contacts and accepted benchmarks."""

    FORMAT = Format(3)

    title: Name = "Human parsing under corruption"
    description: Text = ""
    contact: Text = ""  # an e-mail or a web address
    repository: Text = ""  # where submissions arrive as pull requests
    package: Name | None = None  # the URL from which pip installs human-parsing-c
    citation: Text = ""  # BibTeX
    benchmarks: tuple[Name, ...] = ()  # the benchmark ids that `evaluator check` accepts
    submit: StrictBool = True  # whether to show the Submit section; a private site may omit it
    cite: StrictBool = True  # whether to show the Cite section

    @property
    def takes_submissions(self) -> bool:
        """Whether submissions are enabled, and the site has a repository or contact for them."""
        return self.submit and bool(self.repository or self.contact)


def read_site(file: Path | None, results: Path) -> Site:
    """Read the leaderboard's settings from `file`, or else find a `site.toml`.

    The search covers the results folder and then its parent. If neither has the file, return the
    default settings.
    """
    places = [file] if file else [results / SITE_FILE, results.absolute().parent / SITE_FILE]
    found = next((path for path in places if file or path.is_file()), None)
    return validated(Site, read_toml(found), found) if found else Site()
