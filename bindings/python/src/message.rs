//! An envelope, as Python sees it.

use pillion::{Envelope, Text, event_type};
use pyo3::prelude::*;

use crate::convert::{Json, encode, raise, read_tree};

/// One message on the bus: a request, a frame of a reply, or an event.
#[pyclass(frozen, module = "pillion")]
pub struct Message(pub Envelope);

/// Gives [`Message`] a getter for each optional text of the envelope, beside its other methods.
macro_rules! methods {
    ({$($name:ident: $field:ident,)*} $($others:tt)*) => {
        #[pymethods]
        impl Message {
            $(#[getter]
            fn $name(&self) -> Option<&str> {
                self.0.$field.as_deref()
            })*
            $($others)*
        }
    };
}

methods! {
    {
        session_id: session_id,
        conversation_id: conversation_id,
        correlation_id: correlation_id,
        traceparent: traceparent,
        sender: from,
        channel: channel,
        tenant_id: tenant_id,
        user_id: user_id,
    }

    /// With no type, it is a request.
    #[new]
    #[pyo3(signature = (event_type, payload, session=None, traceparent=None, metadata=None))]
    fn new(
        event_type: Option<&str>,
        payload: &Bound<'_, PyAny>,
        session: Option<&str>,
        traceparent: Option<&str>,
        metadata: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let event_type = event_type.map_or(event_type::REQUEST, Text::from);
        let mut envelope = Envelope::new(event_type, encode(payload)?);
        envelope.session_id = session.map(Text::from);
        envelope.traceparent = traceparent.map(Text::from);
        envelope.metadata = metadata.map(read_tree).transpose()?.unwrap_or_default();
        Ok(Self(envelope))
    }

    #[getter]
    fn event_id(&self) -> &str {
        &self.0.event_id
    }

    #[getter]
    fn event_type(&self) -> &str {
        &self.0.event_type
    }

    #[getter]
    fn occurred_at(&self) -> String {
        self.0.occurred_at.to_string()
    }

    #[getter]
    fn seq(&self) -> u64 {
        self.0.seq
    }

    #[getter]
    fn is_final(&self) -> bool {
        self.0.is_final
    }

    #[getter]
    fn payload(&self) -> Json {
        Json(self.0.payload.clone())
    }

    #[getter]
    fn metadata(&self) -> PyResult<Json> {
        let members = self.0.metadata.iter().map(|(key, value)| (key, value.clone()));
        Json::of(&serde_json::Value::from_iter(members)).map_err(raise)
    }

    fn _raise_error(&self) -> PyResult<()> {
        self.0.error().map_or(Ok(()), |error| Err(raise(error)))
    }

    fn __repr__(&self) -> String {
        format!("<Message {} {}>", self.0.event_type, self.0.payload.as_str())
    }
}
