import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hooks.feedback import read_feedback
from hooks.wire import Refusal, read_request, request_decoder

ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.just("SECRET"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["resourceType", "entry", "id"]), inner)
    ),
    max_leaves=6,
)


def request(**context):
    return {
        "hook": "patient-view",
        "hookInstance": "1",
        "context": {"userId": "Practitioner/1", "patientId": "1"} | context,
    }


def read(body):
    return read_request(json.dumps(body).encode(), "patient-view", request_decoder([]))


@given(
    st.sampled_from(["hook", "hookInstance", "context", "fhirServer", "fhirAuthorization", "prefetch"]),
    st.sampled_from([None, "userId", "patientId", "draftOrders", "selections", "access_token", "patient"]),
    ANY_JSON,
)
def test_any_value_anywhere_is_read_or_refused_without_being_echoed(field, inner, value):
    body = request()
    body[field] = value if inner is None else (body["context"] if field == "context" else {}) | {inner: value}
    try:
        assert read(body).hook == "patient-view"
    except Refusal as refusal:
        assert refusal.status == 400
        assert "SECRET" not in refusal.message


@given(st.binary(max_size=40))
def test_any_bytes_are_refused(body):
    for reader in (read_feedback, lambda it: read_request(it, "patient-view")):
        with pytest.raises(Refusal):
            reader(body)


@pytest.mark.parametrize("patient", ["1,2", "../Observation", "..", "a b", "a|b", "$everything", ""])
def test_an_id_that_would_reach_other_patients_is_refused(patient):
    with pytest.raises(Refusal, match="patientId"):
        read(request(patientId=patient))


@pytest.mark.parametrize("patient", ["e" * 194, "Patient/12", "a.b-c_d"])
def test_ids_as_real_clients_send_them(patient):
    assert read(request(patientId=patient)).context.patientId == patient.removeprefix("Patient/")


@pytest.mark.parametrize("odd", ["", [], 5, {}, {"resourceType": "Bundle", "link": "?"}])
def test_a_prefetch_key_that_is_no_resource_counts_as_left_out(odd):
    assert read(request() | {"prefetch": {"patient": odd, "none": None}}).prefetch == {"none": None}


def test_a_token_needs_its_server_and_never_shows_in_a_repr():
    body = request() | {"fhirAuthorization": {"access_token": "SECRET"}}
    with pytest.raises(Refusal, match="fhirServer"):
        read(body)
    assert "SECRET" not in repr(read(body | {"fhirServer": "https://ehr.example.org"}))


def test_the_same_feedback_has_the_same_id_however_its_time_is_written():
    def id_of(time, outcome="overridden"):
        item = {"card": "1", "outcome": outcome, "outcomeTimestamp": time}
        [feedback] = read_feedback(json.dumps({"feedback": [item]}).encode())
        return feedback.id

    assert id_of("2026-01-01T12:00:00Z") == id_of("2026-01-01T13:00:00.000+01:00")
    assert id_of("2026-01-01T12:00:00Z") != id_of("2026-01-01T12:00:00Z", "accepted")
    with pytest.raises(Refusal, match="outcomeTimestamp"):
        id_of("0001-01-01T00:00:00+01:00")
