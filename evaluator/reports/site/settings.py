"""`site.toml`: what a leaderboard's maintainer says of it."""

from pathlib import Path

from pydantic import StrictBool

from manifests.support.formats import Format, VersionedRecord
from manifests.support.records import Name, Text, read_toml, validated

SITE_FILE = "site.toml"


class Site(VersionedRecord):
    FORMAT = Format(3)

    title: Name = "Human parsing under corruption"
    description: Text = ""
    contact: Text = ""  # an e-mail or a web address
    repository: Text = ""  # where submissions arrive as pull requests
    package: Name | None = None  # the URL from which pip installs human-parsing-c
    citation: Text = ""  # BibTeX
    benchmarks: tuple[Name, ...] = ()  # the ids that `evaluator check` accepts
    submit: StrictBool = True  # a private site leaves out this section, and the next
    cite: StrictBool = True

    @property
    def takes_submissions(self) -> bool:
        """Whether the site wants submissions, and has an address to send them to."""
        return self.submit and bool(self.repository or self.contact)


def read_site(file: Path | None, results: Path) -> Site:
    """The given file, or else the one in the folder of results or beside it."""
    places = [file] if file else [results / SITE_FILE, results.absolute().parent / SITE_FILE]
    found = next((path for path in places if file or path.is_file()), None)
    return validated(Site, read_toml(found), found) if found else Site()
