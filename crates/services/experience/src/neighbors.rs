//! The lessons nearest to one lesson, and the vectors that clients make themselves.

use std::collections::BTreeMap;

use pillion_journal::{Scope, View, ViewAccess};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::required;
use crate::search::vectors::Uploaded;
use crate::shelf::Shelf;
use crate::view::rows::{Key, Stored, Table, decode};
use crate::view::{self, Belief, Name, PAGE};
use crate::{Error, Experience, Result, blocking};

/// The live lessons nearest to one lesson.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Neighbors {
    /// The lesson.
    pub id: String,
    /// The model whose vectors were compared.
    pub model: String,
    /// Up to ten, nearest first. A lesson without a vector has none.
    pub neighbors: Vec<Neighbor>,
}

/// A lesson near another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Neighbor {
    /// Its id.
    pub id: String,
    /// The cosine of the two.
    pub score: f32,
}

/// A lesson for which a client has uploaded no vector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// Its id.
    pub knowledge_id: String,
    /// What to embed.
    pub text: String,
}

impl Experience {
    /// The neighbours of a lesson among those that `project` sees. Without a `model`, an uploaded
    /// vector is used if the lesson has one, and Pillion's own if not.
    pub async fn neighbors(
        &self,
        project: &str,
        id: &str,
        model: Option<&str>,
        min_score: f32,
    ) -> Result<Neighbors> {
        let (name, shelf) = (self.name_of(project, id).await?, self.shelf(project).await?);
        let uploads = self.read(move |view| Key::lesson(Table::Uploads, &name).all(view)).await?;
        let mut uploads = uploads.into_iter().map(|upload: Upload| upload.model);
        let uploaded = uploads.find(|uploaded| model.is_none_or(|model| model == uploaded));
        let own = self.0.embedder.name().filter(|own| model.is_none_or(|model| model == *own));
        let model = uploaded.as_deref().or(model).or(own).unwrap_or_default().to_owned();
        let is_own = own.is_some();
        match &uploaded {
            Some(model) => self.load_uploads(&shelf, model).await?,
            None if is_own => self.embed_lessons(&shelf, None).await,
            None => {}
        }

        let (index, id) = (shelf.read().await, id.to_owned());
        let nearest = move || {
            let cosines = index.catalog.slot(&id).and_then(|slot| match &uploaded {
                Some(model) => {
                    let vectors = index.uploaded.get(model)?;
                    Some(vectors.cosines(vectors.get(slot)?).collect::<Vec<_>>())
                }
                None => {
                    let direction = index.vectors.get(slot).filter(|_| is_own)?;
                    let cosines = index.vectors.cosines(&direction, index.catalog.all().len());
                    Some(cosines.into_iter().enumerate().collect())
                }
            });
            let near = cosines.into_iter().flatten().filter(|(_, score)| *score >= min_score);
            let near = near.map(|(slot, score)| (index.catalog.belief(slot), score.min(1.0)));
            let mut near: Vec<_> =
                near.filter(|(b, _)| b.name.id != id && b.state().is_live()).collect();
            near.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.name.cmp(&b.0.name)));
            let near = near.into_iter().take(10);
            let neighbors =
                near.map(|(b, score)| Neighbor { id: b.name.id.clone(), score }).collect();
            Neighbors { id, model, neighbors }
        };
        Ok(blocking(nearest).await)
    }

    /// Stores a client's vectors, by lesson id, for the lessons of projects in `scope`. It gives
    /// the number of ids that named such a lesson.
    pub async fn upload(
        &self,
        model: &str,
        vectors: BTreeMap<String, Vec<f32>>,
        scope: &Scope,
    ) -> Result<usize> {
        required("model", model)?;
        if !(1..=512).contains(&vectors.len()) {
            return Err(Error::invalid("items must hold 1 to 512 vectors"));
        }
        let width = vectors.values().next().map(Vec::len);
        for (id, vector) in &vectors {
            check_vector(&format!("items[{id:?}]"), vector)?;
            if Some(vector.len()) != width {
                return Err(Error::invalid("all vectors must have the same length"));
            }
        }
        self.catch_up().await?;
        let (model, scope) = (model.trim().to_owned(), scope.clone());
        let store = move |view: &dyn View| {
            let is_covered =
                |it: &String| !matches!(&scope, Scope::Projects(own) if !own.contains(it));
            let (mut names, mut stored) = (Vec::new(), 0);
            for (id, vector) in vectors {
                let (upload, before) = (Upload { model: model.clone(), vector }, names.len());
                for project in view::owners(view, &id)?.into_iter().filter(is_covered) {
                    let name = Name { project, id: id.clone() };
                    Key::lesson(Table::Uploads, &name).text(&model).write(view, &upload)?;
                    crate::queue::recheck(view, &name)?;
                    names.push(name);
                }
                stored += usize::from(names.len() > before);
            }
            Key::of(Table::UploadModels).text(&model).write(view, &model)?;
            view::announce(view, &names).map(|()| stored)
        };
        Ok(self.journal().view(ViewAccess::Write, store).await?)
    }

    /// Up to `limit` live lessons of projects in `scope` that have no uploaded vector of `model`.
    pub async fn gaps(&self, model: &str, limit: usize, scope: &Scope) -> Result<Vec<Gap>> {
        self.catch_up().await?;
        let mut gaps = Vec::new();
        for range in Key::within(Table::Beliefs, scope) {
            let mut after = None::<Vec<u8>>;
            while gaps.len() < limit {
                let (range, model) = (range.clone(), model.trim().to_owned());
                let read = move |view: &dyn View| {
                    let (mut rows, mut gaps) =
                        (range.page(view, after.as_deref(), PAGE)?, Vec::new());
                    for (_, row) in &rows {
                        let belief: Belief = decode(row)?;
                        let key = Key::lesson(Table::Uploads, &belief.name).text(&model);
                        if belief.state().is_live() && view.get(key.as_bytes())?.is_none() {
                            let text = belief.proposal.proposition;
                            gaps.push(Gap { knowledge_id: belief.name.id, text });
                        }
                    }
                    Ok((rows.pop().map(|(key, _)| key), gaps))
                };
                let (Some(last), more) = self.read(read).await? else { break };
                after = Some(last);
                gaps.extend(more);
            }
        }
        gaps.truncate(limit);
        Ok(gaps)
    }

    /// Brings the uploaded vectors of `model`, if there are any, onto the shelf.
    pub(crate) async fn load_uploads(&self, shelf: &Shelf, model: &str) -> Result<()> {
        // No change may slip past between reading the vectors and putting them in place.
        let _still = shelf.revision.lock().await;
        let index = shelf.read().await;
        let known = Key::of(Table::UploadModels).text(model);
        if index.uploaded.contains_key(model)
            || self.read(move |view| known.read::<String>(view)).await?.is_none()
        {
            return Ok(());
        }
        let mut vectors = Uploaded::default();
        for (page, lessons) in index.catalog.all().chunks(PAGE).enumerate() {
            let (lessons, model) = (lessons.to_vec(), model.to_owned());
            let read = move |view: &dyn View| -> Stored<Vec<_>> {
                lessons.iter().map(|lesson| uploaded(view, &lesson.belief.name, &model)).collect()
            };
            for (slot, vector) in (page * PAGE..).zip(self.read(read).await?) {
                vectors.set(slot, vector);
            }
        }
        drop(index);
        shelf.index.write().await.uploaded.insert(model.into(), vectors);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Upload {
    model: String,
    vector: Vec<f32>,
}

pub fn uploaded(view: &dyn View, name: &Name, model: &str) -> Stored<Option<Vec<f32>>> {
    let upload: Option<Upload> = Key::lesson(Table::Uploads, name).text(model).read(view)?;
    Ok(upload.map(|upload| upload.vector))
}

pub fn check_vector(name: &str, vector: &[f32]) -> Result<()> {
    if (1..=4096).contains(&vector.len()) && vector.iter().all(|value| value.is_finite()) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name} must hold 1 to 4096 finite numbers")))
}
