"""The lists of a configuration file."""

from certdash.configuration.sections.base import Section
from certdash.configuration.sections.clusters import Clusters
from certdash.configuration.sections.named import Channels, Policies, Repositories, Routes
from certdash.configuration.sections.unnamed import Endpoints, GroupRoles

# An entry refers only to those of earlier sections.
SECTIONS: tuple[Section, ...] = (
    Clusters(),
    Channels(),
    Routes(),
    Policies(),
    Endpoints(),
    Repositories(),
    GroupRoles(),
)
