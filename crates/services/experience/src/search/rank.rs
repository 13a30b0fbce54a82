//! The one ranking.
//!
//! A lesson's *fit* is its cosine with the query, plus half its share of the query's words, plus a
//! bonus for each kind of label that they share. No part is scaled by the best result of the query,
//! so a fit means the same for every query and can say that nothing fits. Its *score* is its fit
//! times what its standing is worth.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::vectors::Direction;
use super::words::{Terms, each_word, likeness, stem, wording};
use super::{Index, Label};
use crate::catalog::Slot;
use crate::view::Belief;
use crate::{Kind, State};

const WORDS: f32 = 0.5;
const ENTITY: f32 = 1.0;
const TOPIC: f32 = 0.5;
const TEAM: f32 = 0.5;

/// Unless some lesson fits this well, text finds none. Unrelated sentences rarely reach it.
const RELATED: f32 = 0.25;

/// Once one does, a lesson that falls short may follow it with this much of the best fit.
const FOLLOWER: f32 = 0.45;

/// Without a vector, a lesson is related if its share of the words, times their number, is this.
const ENOUGH_WORDS: f32 = 0.15;

/// The cosine from which clients' own vectors count as related.
const UPLOADED_RELATED: f32 = 0.35;

/// How many lessons are looked at closely.
const POOL: usize = 256;

/// A lesson is stale when it has not been confirmed for this long.
const STALE: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Default)]
pub struct Query {
    pub text: String,
    pub direction: Option<Direction>,
    /// The cosine from which `direction` counts as related.
    pub min_similarity: f32,
    /// A client's model, and its vector.
    pub uploaded: Option<(String, Vec<f32>)>,
    pub entities: Vec<String>,
    pub topics: Vec<String>,
    pub team_root: Option<String>,
    pub excluded: Vec<String>,
    /// What the agent has already been told.
    pub skills: String,
    pub limit: usize,
}

pub struct Found {
    pub slot: Slot,
    pub score: f32,
    pub matched_by: Vec<String>,
    pub caution: Option<String>,
}

/// What a lesson's standing multiplies its fit by. It settles near ties and no more, except for a
/// lesson in doubt. It is 0 for a retired lesson that does not lead to another.
pub fn weight(belief: &Belief) -> f32 {
    let state = match belief.state() {
        State::Confirmed => 1.03,
        State::Proposed => 1.0,
        State::Challenged => 0.8,
        _ => return if belief.replacement.is_some() { 1.0 } else { 0.0 },
    };
    let kind = if belief.proposal.kind == Kind::Claim { 1.0 } else { 0.95 };
    let record = match (belief.helpful, belief.harmful) {
        (good, bad) if good + bad < 3 => 1.0,
        (good, bad) if good >= 2 * bad => 1.05,
        (good, bad) if bad >= 2 * good => 0.7,
        _ => 1.0,
    };
    state * kind * record
}

impl Index {
    /// The lessons that fit `query`, best first.
    pub fn search(&self, query: &Query, now: Timestamp) -> Vec<Found> {
        let mut stems = BTreeMap::new();
        each_word(&query.text, |word| _ = stems.entry(stem(word).into()).or_insert(word.into()));
        let search = Search { index: self, query, now, stems, skills: wording(&query.skills) };
        search.run()
    }
}

struct Search<'a> {
    index: &'a Index,
    query: &'a Query,
    now: Timestamp,
    /// The query's stems, each with a word that has it.
    stems: BTreeMap<String, String>,
    skills: Terms,
}

/// A lesson that may be offered, and the way to it.
struct Candidate<'a> {
    slot: Slot,
    score: f32,
    route: Route<'a>,
}

enum Route<'a> {
    Direct,
    Replaces(Slot),
    Linked(Slot, &'a str),
}

impl<'a> Search<'a> {
    fn run(&self) -> Vec<Found> {
        let catalog = &self.index.catalog;
        let (similarities, cosines) = self.similarities();
        let pool = self.pool(similarities).into_iter().filter_map(|(fit, matched)| {
            let slot = catalog.replacement(matched)?;
            let route = if slot == matched { Route::Direct } else { Route::Replaces(matched) };
            Some(self.candidate(slot, fit, route))
        });
        let mut chosen = self.choose(pool.collect());

        let mut linked = Vec::new();
        for from in chosen.iter().filter(|from| matches!(from.route, Route::Direct)) {
            let live =
                catalog.linked(from.slot).filter(|(to, _)| catalog.belief(*to).state().is_live());
            linked.extend(live.take(POOL).map(|(to, link)| {
                self.candidate(to, from.score / 2.0, Route::Linked(from.slot, &link.r#type))
            }));
        }
        if !linked.is_empty() {
            chosen.extend(linked);
            chosen = self.choose(chosen);
        }
        let found = chosen.into_iter().map(|candidate| Found {
            matched_by: self.reasons(&candidate, cosines(candidate.slot)),
            caution: self.caution(candidate.slot),
            slot: candidate.slot,
            score: candidate.score,
        });
        found.collect()
    }

    /// Each lesson's similarity, on a scale where [`RELATED`] is related, or not a number if it
    /// has no vector. Also a way to get the plain cosine of one that is related.
    fn similarities(&self) -> (Vec<f32>, impl Fn(Slot) -> Option<f32> + use<>) {
        let (index, query) = (self.index, self.query);
        let lessons = index.weights.len();
        let own = match &query.direction {
            Some(direction) => index.vectors.cosines(direction, lessons),
            None => vec![f32::NAN; lessons],
        };
        let rescale = |related: f32| {
            let slope = (1.0 - RELATED) / (1.0 - related).max(0.01);
            move |cosine: f32| 1.0 - (1.0 - cosine) * slope
        };
        let floor = query.min_similarity;
        let mut similarities: Vec<f32> = own.iter().copied().map(rescale(floor)).collect();
        let mut theirs = foldhash::HashMap::default();
        if let Some((model, vector)) = &query.uploaded {
            for (slot, cosine) in
                index.uploaded.get(model).into_iter().flat_map(|u| u.cosines(vector))
            {
                if cosine >= UPLOADED_RELATED {
                    similarities[slot] = similarities[slot].max(rescale(UPLOADED_RELATED)(cosine));
                    theirs.insert(slot, cosine);
                }
            }
        }
        let related = move |slot| {
            theirs.get(&slot).copied().or(Some(own[slot]).filter(|own| *own >= floor * FOLLOWER))
        };
        (similarities, related)
    }

    /// The best lessons that fit well enough, each after its fit.
    fn pool(&self, mut fits: Vec<f32>) -> Vec<(f32, Slot)> {
        let weights = &self.index.weights;
        let overlaps = self.index.words().overlaps(&self.stems);
        // Positive floats sort as their bits do, and only a loop over integers is vectorised.
        let mut best = 0;
        for ((fit, overlap), weight) in fits.iter_mut().zip(&overlaps).zip(weights) {
            let words = WORDS * overlap.share;
            let by_words =
                if overlap.share * overlap.terms >= ENOUGH_WORDS { RELATED + words } else { 0.0 };
            let both = if fit.is_nan() { by_words } else { *fit + words };
            *fit = if *weight > 0.0 { both } else { 0.0 };
            best = best.max(fit.to_bits().cast_signed());
        }
        let best = f32::from_bits(best.cast_unsigned());
        let needed = if best >= RELATED { RELATED.min(best * FOLLOWER) } else { f32::INFINITY };

        // A lesson that is asked for by a label is offered however little its text fits.
        let mut labelled = vec![false; fits.len()];
        for (slots, bonus) in self.labelled() {
            for slot in slots {
                (fits[slot], labelled[slot]) = (fits[slot].max(0.0) + bonus, true);
            }
        }
        let by_score = |a: &(f32, Slot), b: &(f32, Slot)| {
            (b.0 * weights[b.1]).total_cmp(&(a.0 * weights[a.1])).then(a.1.cmp(&b.1))
        };
        // The bar rises as the pool fills, so most lessons cost one comparison that the CPU foresees.
        let (mut pool, mut bar) = (Vec::with_capacity(2 * POOL), 0.0);
        for (slot, (&fit, weight)) in fits.iter().zip(weights).enumerate() {
            if fit * weight > bar && (labelled[slot] || fit >= needed) {
                pool.push((fit, slot));
                if pool.len() == 2 * POOL {
                    let (_, (fit, slot), _) = pool.select_nth_unstable_by(POOL - 1, by_score);
                    bar = *fit * weights[*slot];
                    pool.truncate(POOL);
                }
            }
        }
        pool
    }

    /// The lessons that share each kind of label with the query, and what that is worth.
    fn labelled(&self) -> [(BTreeSet<Slot>, f32); 3] {
        let labels = &self.index.labels;
        let named = |label, names: &[String]| {
            let found =
                names.iter().filter_map(|name| labels.get(&(label, name.trim().to_lowercase())));
            found.flatten().copied().collect()
        };
        let team = self.query.team_root.iter().flat_map(|root| {
            // `0` is the character after `/`.
            let runs = labels.range((Label::Run, root.clone())..(Label::Run, format!("{root}0")));
            runs.filter(|((_, run), _)| self.in_team(run)).flat_map(|(_, slots)| slots)
        });
        [
            (named(Label::Entity, &self.query.entities), ENTITY),
            (named(Label::Topic, &self.query.topics), TOPIC),
            (team.copied().collect(), TEAM),
        ]
    }

    fn in_team(&self, run: &str) -> bool {
        let below = self.query.team_root.as_ref().and_then(|root| run.strip_prefix(root));
        below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    fn candidate(&self, slot: Slot, fit: f32, route: Route<'a>) -> Candidate<'a> {
        let belief = self.index.catalog.belief(slot);
        let mut score = fit * self.index.weights[slot];
        if self.is_stale(belief) {
            score *= 0.93;
        }
        if !belief.links.is_empty() && !self.index.catalog.risk_sources(slot).is_empty() {
            score *= 0.9;
        }
        if !self.skills.is_empty() {
            let wording = wording(&belief.proposal.proposition);
            if 4 * wording.intersection(&self.skills).count() >= 3 * wording.len() {
                score *= 0.5;
            }
        }
        Candidate { slot, score, route }
    }

    /// The best candidates, without near copies, and with at most two on one topic.
    fn choose(&self, mut candidates: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
        let belief = |candidate: &Candidate<'_>| self.index.catalog.belief(candidate.slot);
        candidates.sort_by(|a, b| {
            b.score.total_cmp(&a.score).then_with(|| belief(a).name.id.cmp(&belief(b).name.id))
        });
        let mut said: Vec<(&str, Terms, Option<String>)> = Vec::new();
        let fresh = candidates.into_iter().filter(|candidate| {
            let Belief { name, proposal, .. } = belief(candidate);
            let text = proposal.proposition.as_str();
            if self.query.excluded.contains(&name.id) || said.iter().any(|said| said.0 == text) {
                return false;
            }
            let topic = proposal.topics.iter().map(|topic| topic.to_lowercase()).min();
            if topic.is_some() && said.iter().filter(|said| said.2 == topic).count() >= 2 {
                return false;
            }
            let wording = wording(text);
            let is_new = said.iter().all(|said| likeness(&said.1, &wording) < 0.8);
            said.extend(is_new.then_some((text, wording, topic)));
            is_new
        });
        fresh.take(self.query.limit).collect()
    }

    fn reasons(&self, candidate: &Candidate<'_>, cosine: Option<f32>) -> Vec<String> {
        let (index, query) = (self.index, self.query);
        let id = |slot| &index.catalog.belief(slot).name.id;
        let mut reasons = match candidate.route {
            Route::Direct => Vec::new(),
            Route::Replaces(old) => vec![format!("replaces:{}", id(old))],
            Route::Linked(from, relation) => {
                vec![format!("related:{relation}"), format!("via:{}", id(from))]
            }
        };
        let proposal = &index.catalog.belief(candidate.slot).proposal;
        for (kind, own, asked) in [
            ("entity", &proposal.entities, &query.entities),
            ("topic", &proposal.topics, &query.topics),
        ] {
            let own: BTreeSet<_> = own.iter().map(|name| name.to_lowercase()).collect();
            let asked: BTreeSet<_> = asked.iter().map(|name| name.trim().to_lowercase()).collect();
            reasons.extend(own.intersection(&asked).map(|name| format!("{kind}:{name}")));
        }
        reasons.extend(self.in_team(&proposal.run).then(|| "team-run".into()));
        let is_phrase = self.stems.len() >= 2
            && proposal.proposition.to_lowercase().contains(&query.text.to_lowercase());
        reasons.extend(is_phrase.then(|| "phrase".into()));
        let shared = self.stems.iter().filter_map(|(stem, word)| {
            Some((index.words().frequency(candidate.slot, stem)?, word))
        });
        // The rarest words say the most.
        reasons.extend(BTreeSet::from_iter(shared).iter().map(|(_, word)| format!("term:{word}")));
        reasons.truncate(8 - usize::from(cosine.is_some()));
        reasons.extend(cosine.map(|cosine| format!("semantic:{cosine:.2}")));
        reasons
    }

    fn caution(&self, slot: Slot) -> Option<String> {
        let belief = self.index.catalog.belief(slot);
        let mut cautions = Vec::from_iter(match belief.state() {
            State::Proposed => Some("unconfirmed hypothesis".to_owned()),
            State::Challenged => {
                Some("challenged knowledge; inspect the history before relying on it".into())
            }
            _ => None,
        });
        let sources = self.index.catalog.risk_sources(slot);
        if !sources.is_empty() {
            cautions.push(format!("depends on retired knowledge: {}", sources.join(", ")));
        }
        if self.is_stale(belief) {
            cautions.push(format!("not re-verified since {}", belief.verified_at.strftime("%F")));
        }
        (!cautions.is_empty()).then(|| cautions.join("; "))
    }

    fn is_stale(&self, belief: &Belief) -> bool {
        self.now.duration_since(belief.verified_at) > STALE
    }
}
