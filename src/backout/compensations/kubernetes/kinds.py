"""The types of object that need special care, as `Ref.type` gives them."""

NAMESPACE = ("", "Namespace")
CLAIM = ("", "PersistentVolumeClaim")
VOLUME = ("", "PersistentVolume")
DEFINITION = ("apiextensions.k8s.io", "CustomResourceDefinition")
SECRET = ("", "Secret")
SERVICE = ("", "Service")
JOB = ("batch", "Job")
POD = ("", "Pod")
STATEFUL_SET = ("apps", "StatefulSet")
SNAPSHOT = ("snapshot.storage.k8s.io", "VolumeSnapshot")
BACKUP = ("velero.io", "Backup")
HOLDERS = (NAMESPACE, DEFINITION)
"""Other objects exist only while these do."""
HOLD_MORE = (*HOLDERS, CLAIM, VOLUME, STATEFUL_SET)
"""Deleting one can destroy what its manifest does not have."""
