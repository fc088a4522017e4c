"""What moto lacks of the calls that Backout makes, as botocore's documentation describes them."""

from moto.core.responses import ActionResult
from moto.kms.models import KmsBackend
from moto.kms.responses import KmsResponse
from moto.rds.models import RDSBackend
from moto.rds.responses import RDSResponse

_WAITS = ("db_instance_class", "allocated_storage", "engine_version", "multi_az")


def fill():
    RDSBackend.modify_db_instance = _queueing(RDSBackend.modify_db_instance)
    RDSResponse.reset_db_parameter_group = _reset_db_parameter_group
    KmsResponse.get_key_last_usage = _get_key_last_usage
    encrypt = KmsBackend.encrypt

    def encrypt_and_note(self, key_id, *args, **kwargs):
        self.describe_key(key_id).last_usage = {"Operation": "Encrypt"}
        return encrypt(self, key_id, *args, **kwargs)

    KmsBackend.encrypt = encrypt_and_note


def _queueing(modify):
    """For a database with the tag `queues`: without ApplyImmediately these settings wait, and with
    it all that wait are applied. RDS's guide, "Modifying a DB instance": setting the present
    value cancels one."""

    def modify_or_queue(self, name, settings):
        database = self.describe_db_instances(name)[0]
        if any(tag["Key"] == "queues" for tag in database.get_tags()):
            asked = {each: settings.pop(each) for each in _WAITS if each in settings}
            queue = getattr(database, "pending_modified_values", {}) | asked
            if settings.get("apply_immediately"):
                settings, queue = {**settings, **queue}, {}
            database.pending_modified_values = {
                each: value for each, value in queue.items() if getattr(database, each) != value
            }
        return modify(self, name, settings)

    return modify_or_queue


def _reset_db_parameter_group(self):
    name = self.params["DBParameterGroupName"]
    parameters = self.backend.db_parameter_groups[name].parameters
    named = [each["ParameterName"] for each in self.params.get("Parameters", [])]
    # The API's reference: "By default, all parameters in the DB parameter group are reset".
    for each in list(parameters) if self.params.get("ResetAllParameters", True) else named:
        parameters.pop(each, None)
    return ActionResult({"DBParameterGroupName": name})


def _get_key_last_usage(self):
    key = self.kms_backend.describe_key(self._get_param("KeyId"))
    return ActionResult({"KeyId": key.id, "KeyLastUsage": getattr(key, "last_usage", None)})
