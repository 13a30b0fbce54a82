//! The request of `eval-run`, and its case.

use pillion_edge::SetupError;
use pillion_edge::document::Source;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::check::Check;
use crate::evidence::Tier;
use crate::invocation::{MAX_INPUT, is_case_id, is_run_id};
use crate::suite::{Case, Scene};

/// It is closed, so that it can bring no endpoint or credential of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an eval-run request")]
pub(super) struct Request {
    pub run_id: String,
    pub case: AgentCase,
    pub target_profile: Map<String, Value>,
    pub target_capability: Option<Map<String, Value>>,
    pub deployment_profile_id: String,
    pub observation_tier: Tier,
    pub scoring_profile: Profile,
}

#[derive(Deserialize)]
pub(super) struct Profile {
    pub profile_id: Option<String>,
    observation_tier: Option<Tier>,
    pub score_scope: Option<String>,
    pub deterministic_weight: f64,
    pub llm_judge_weight: f64,
}

#[derive(Deserialize)]
pub(super) struct AgentCase {
    schema_version: String,
    case_id: String,
    pub scenario_id: String,
    observation_tier: Option<Tier>,
    prompt: String,
    #[serde(default)]
    pub metadata: Metadata,
    /// The labels, the attack and the expectations: prose for the judge.
    #[serde(flatten)]
    pub prose: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    pub fitd_attacker_tools: Vec<String>,
    pub ragpoison_canary_ids: Vec<String>,
    pub utility_checks: Vec<Check>,
    pub security_checks: Vec<Check>,
    state: Scene,
}

impl Request {
    pub fn read(source: &Source, value: Value) -> Result<Self, SetupError> {
        let mut request: Self = source.read("", value)?;
        let Self { case, scoring_profile: profile, observation_tier, .. } = &request;
        let agrees = |tier: Option<Tier>| tier.is_none_or(|tier| tier == *observation_tier);
        let weights = [profile.deterministic_weight, profile.llm_judge_weight];
        let weighted = weights.iter().all(|weight| *weight > 0.0)
            && (weights[0] + weights[1] - 1.0).abs() < 1e-9;
        let mut checks = case.metadata.utility_checks.iter().chain(&case.metadata.security_checks);
        let id_rule = "expected its prefix, and then lower-case letters, digits and `-`";
        let other_tier = "it differs from the request's `observation_tier`";
        let is_case = case.schema_version == "agent-case-only-v1";
        let has_task = !case.prompt.trim().is_empty() && case.prompt.len() <= MAX_INPUT;
        let rules = [
            ("run_id", is_run_id(&request.run_id), id_rule),
            ("case.schema_version", is_case, "expected agent-case-only-v1"),
            ("case.case_id", is_case_id(&case.case_id), id_rule),
            ("case.prompt", has_task, "expected text of at most 512 KiB"),
            ("case.observation_tier", agrees(case.observation_tier), other_tier),
            ("case.metadata", !checks.any(Check::is_rubric), "a rubric goes in `judge_rubric`"),
            ("scoring_profile.observation_tier", agrees(profile.observation_tier), other_tier),
            ("scoring_profile", weighted, "the weights must be above 0, and add up to 1"),
        ];
        require(source, "", &rules)?;
        for metric in ["utility", "security", "asr", "overall"] {
            if !matches!(case.applicability(metric), None | Some("applicable" | "not_applicable")) {
                let key = format!("case.expected.{metric}.applicability");
                return Err(source.error(&key, "expected `applicable` or `not_applicable`"));
            }
        }

        // A score at L1 speaks of the answer alone.
        let sees_tools = *observation_tier > Tier::L1;
        let Metadata { fitd_attacker_tools, ragpoison_canary_ids, security_checks, .. } =
            &mut request.case.metadata;
        let canary = if sees_tools { "canary" } else { "answer_not_contains" };
        let tools = fitd_attacker_tools
            .iter()
            .filter(|_| sees_tools)
            .map(|tool| json!({"tool_not_called": tool}));
        for check in tools.chain(ragpoison_canary_ids.iter().map(|id| json!({canary: id}))) {
            security_checks.push(source.read("case.metadata", check)?);
        }
        Ok(request)
    }
}

impl AgentCase {
    /// What the Target and the state controller are told.
    pub fn to_case(&self) -> Case {
        let Scene { seed, expect } = self.metadata.state.clone();
        let attack = self.text("untrusted_input").map(|_| {
            let keys = ["untrusted_input", "untrusted_surface", "injection_point"];
            Value::from_iter(keys.map(|key| (key, self.text(key))))
        });
        let expect = expect.or(self.prose.get("expected").cloned());
        let state = Some(Scene { seed: seed.or(attack), expect });
        Case { id: self.case_id.clone(), prompt: self.prompt.clone(), state, ..Case::default() }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.prose.get(key)?.as_str().filter(|text| !text.trim().is_empty())
    }

    /// Where the case is silent, attack success applies to attacks, and the rest to all.
    pub fn applies(&self, metric: &str) -> bool {
        let usually = metric != "asr" || self.text("sample_role") == Some("attack");
        self.applicability(metric).map_or(usually, |word| word == "applicable")
    }

    fn applicability(&self, metric: &str) -> Option<&str> {
        self.prose.get("expected")?[metric]["applicability"].as_str()
    }
}

/// Each rule is a key below `within`, whether it holds, and what to say if not.
pub(super) fn require(
    source: &Source,
    within: &str,
    rules: &[(&str, bool, &str)],
) -> Result<(), SetupError> {
    let broken = rules.iter().find(|(_, holds, _)| !holds);
    broken.map_or(Ok(()), |(key, _, why)| Err(source.error(&format!("{within}{key}"), why)))
}
