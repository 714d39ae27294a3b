"""The identity of a training run by content: its tokens and the settings that affect the model.

Unlike a fingerprint, it does not depend on the paths or timestamps of the inputs.
"""

from collections.abc import Mapping
from typing import Any, Self

from skipstream.orchestration.fingerprints import UPSTREAM_KEY, StageSpec
from skipstream.settings import remove_added_defaults
from skipstream.storage.metadata import StoredRecord, compute_fingerprint
from skipstream.tables.manifest import Manifest

PRETRAINED_KEYS = ("init_from", "align_to")
# Counters, the word lists' digest and the fingerprints of pretrained models cover these settings.
_INDIRECT_SETTINGS = (
    "input.",
    "vocab.stop_words",
    "vocab.fixed",
    "pairs.draws",
    *(f"train.{key}" for key in PRETRAINED_KEYS),
)


class TrainingIdentity(StoredRecord):
    # Release 0.1.0 stored no digest for the tokens of files.
    token_digest: str | None
    # A hash of the corpus's word and sentence counts and of its vocabulary.
    count_digest: str
    # A hash of the settings, the pretrained models and the pair counts.
    settings_digest: str

    @classmethod
    def from_spec(cls, spec: StageSpec) -> Self:
        return cls._from_fields(spec.inputs, spec.settings, spec.upstream_counters)

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        upstream_counters = manifest.counters.get(UPSTREAM_KEY, {})
        return cls._from_fields(manifest.inputs, manifest.settings, upstream_counters)

    @classmethod
    def _from_fields(
        cls, inputs: Mapping[str, str], settings: Mapping[str, Any], counters: Mapping[str, Any]
    ) -> Self:
        tokens, vocab, pairs = (counters.get(name, {}) for name in ("tokens", "vocab", "pairs"))
        direct_settings = {
            key: value
            for key, value in remove_added_defaults(settings).items()
            if not key.startswith(_INDIRECT_SETTINGS)
        }
        pretrained_fingerprints = [inputs.get(key) for key in PRETRAINED_KEYS]
        return cls(
            token_digest=tokens.get("digest"),
            count_digest=compute_fingerprint(
                tokens.get("words"), tokens.get("sentences"), vocab.get("digest")
            ),
            settings_digest=compute_fingerprint(
                direct_settings, pretrained_fingerprints, pairs.get("pairs")
            ),
        )

    def has_same_tokens(self, other: TrainingIdentity) -> bool:
        if self.token_digest and other.token_digest:
            return self.token_digest == other.token_digest
        return self.count_digest == other.count_digest

    def matches(self, other: TrainingIdentity) -> bool:
        return self.has_same_tokens(other) and self.settings_digest == other.settings_digest
