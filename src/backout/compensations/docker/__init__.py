"""Docker and Compose: containers, volumes, networks and image tags."""

from backout.compensations.docker.containers import ContainerName, ContainerState, NewContainer
from backout.compensations.docker.networks import Network
from backout.compensations.docker.recorder import DockerRecorder
from backout.compensations.docker.tags import ImageTag
from backout.compensations.docker.volumes import NewVolume

COMPENSATIONS = [
    NewContainer(),
    ContainerState(),
    ContainerName(),
    NewVolume(),
    Network(),
    ImageTag(),
]
RECORDERS = [DockerRecorder()]
