"""What providers' errors mean: by code, then by type, then by wording. The status is for an error inside a stream."""

import re

from relay.core.verdict import Cause

Meaning = tuple[int | None, Cause | None]

REFUSALS = frozenset({"cyber_policy", "bio_policy", "invalid_prompt", "misalignment_policy_violation"})
FLAGGED = re.compile(r"flagged\b[^.]{0,80}\bcyber[- ]?security risk", re.I)

_NAMES: dict[Meaning, str] = {
    (400, None): "invalid_request_error",
    (400, Cause.CONTEXT): "context_length_exceeded exceed_context_size_error",
    (400, Cause.TARGET): "tool_use_failed output_parse_failed model_decommissioned model_not_supported",
    (400, Cause.INPUT): """
        invalid_image invalid_image_format invalid_base64_image invalid_image_url invalid_image_mode image_too_large
        image_too_small image_parse_error image_content_policy_violation image_file_too_large empty_image_file
        unsupported_image_media_type image_file_not_found""",
    (401, Cause.KEY): "authentication_error invalid_api_key api_key_invalid",
    (402, Cause.CREDIT): "billing_error arrearage",
    (403, Cause.TARGET): "permission_error failed_precondition unsupported_country_region_territory",
    (404, Cause.TARGET): "not_found_error model_not_found",
    (429, None): "rate_limit_exceeded rate_limit_error",
    (429, Cause.CREDIT): """
        insufficient_quota usage_limit_reached credit_balance_exhausted billing_not_active usage_not_included
        api_key_spend_limit_exceeded project_spend_limit_exceeded organization_spend_limit_exceeded
        usage_limit_exceeded organization_usage_limit_exceeded billing_hard_limit_reached""",
    (503, None): "overloaded_error server_is_overloaded",
    (None, Cause.TARGET): "data_residency_mismatch",
    (None, Cause.PASSING): "slow_down flex_unavailable timeout_error",
}
_WORDINGS: dict[Meaning, str] = {
    (402, Cause.CREDIT): r"credit balance is too low|reached \w+ specified (workspace )?API usage limit"
    r"|insufficient (balance|credits)",
    (401, Cause.KEY): r"pass a valid API key|(incorrect|invalid) API key|API key (not valid|expired)",
    (400, Cause.CONTEXT): r"(prompt|input) is too long|maximum (context|prompt) length|input token count .{0,40}exceeds"
    r"|(exceeds?|longer than) (the )?(model's |available |maximum )*context (window|length|size|limit)"
    r"|context (window|length|size) (is |was |has been )?exceeded|exceeded model token limit|range of input length",
    (403, Cause.TARGET): r"location is not supported|region,? (or territory )?(is )?not supported"
    r"|not (available|supported) in your (region|country|location)",
    (404, Cause.TARGET): r"model .{0,80}(decommissioned|is retired|does not exist|no longer available)"
    r"|(not a valid|invalid|unknown) model|model( \S+)? (is |was )?not found",
}

BY_NAME = {name: meaning for meaning, names in _NAMES.items() for name in names.split()}
BY_WORDING = [(re.compile(pattern, re.I), meaning) for meaning, pattern in _WORDINGS.items()]
