//! Payloads, errors and times, between Python and the bus.

use std::time::Duration;

use pillion::{Code, Error, Payload, Text};
use pillion_journal::secrets::scrub;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

mod python {
    pyo3::import_exception!(pillion._error, Error);
}

/// The JSON of a Python value. `None` is the empty payload.
pub fn encode(value: &Bound<'_, PyAny>) -> PyResult<Payload> {
    if value.is_none() {
        return Ok(Payload::default());
    }
    Payload::encode(&Nested { value: value.clone(), depth: 0, as_text: true }).map_err(raise)
}

/// A Python value as `T`.
pub fn read<T: serde::de::DeserializeOwned>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    encode(value)?.decode().map_err(raise)
}

/// A Python value for a place that keeps no JSON text, and so would round a long integer.
pub fn tree(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    serde_json::to_value(Nested { value: value.clone(), depth, as_text: false })
        .map_err(|why| raise(Error::new(Code::CodecFailure, format!("cannot encode: {why}"))))
}

/// The same, as `T`.
pub fn read_tree<T: serde::de::DeserializeOwned>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    serde_json::from_value(tree(value, 0)?).map_err(|why| raise(Error::invalid(why.to_string())))
}

struct Nested<'py> {
    value: Bound<'py, PyAny>,
    /// How many containers are around it.
    depth: usize,
    /// Whether it is written as text, which holds any integer.
    as_text: bool,
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { value, depth, as_text } = self;
        let inner = |value| Nested { value, depth: depth + 1, as_text: *as_text };
        if let Ok(text) = value.cast::<PyString>() {
            to.serialize_str(text.to_str().map_err(S::Error::custom)?)
        } else if value.is_none() {
            to.serialize_unit()
        } else if let Ok(flag) = value.cast::<PyBool>() {
            to.serialize_bool(flag.is_true())
        } else if value.is_instance_of::<PyInt>() {
            if let Ok(small) = value.extract() {
                return to.serialize_i64(small);
            } else if let Ok(large) = value.extract() {
                return to.serialize_u64(large);
            } else if !as_text {
                return Err(S::Error::custom("only a payload holds an int past 64 bits; use str"));
            }
            let digits = value.py().get_type::<PyInt>().call_method1("__repr__", (value,));
            let digits = digits.map_err(S::Error::custom)?.to_string();
            RawValue::from_string(digits).map_err(S::Error::custom)?.serialize(to)
        } else if let Ok(number) = value.cast::<PyFloat>() {
            match number.value() {
                number if number.is_finite() => to.serialize_f64(number),
                number => Err(S::Error::custom(format!("JSON has no {number}"))),
            }
        } else if *depth == Payload::MAX_DEPTH {
            Err(S::Error::custom(format!("it holds itself, or nests deeper than {depth} levels")))
        } else if let Ok(members) = value.cast::<PyDict>() {
            to.collect_map(members.iter().map(|(key, value)| (inner(key), inner(value))))
        } else if let Ok(items) = value.cast::<PyList>() {
            to.collect_seq(items.iter().map(inner))
        } else if let Ok(items) = value.cast::<PyTuple>() {
            to.collect_seq(items.iter().map(inner))
        } else {
            let kind = value.get_type().name().map_err(S::Error::custom)?;
            let known = "dict, list, tuple, str, int, float, bool and None";
            Err(S::Error::custom(format!("JSON has no {kind}; use {known}")))
        }
    }
}

/// A payload on its way to Python.
pub struct Json(pub Payload);

impl Json {
    pub fn of(value: &impl Serialize) -> Result<Self, Error> {
        Payload::encode(value).map(Self)
    }
}

impl<'py> IntoPyObject<'py> for Json {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    /// Python's own scanner keeps what serde_json would round or refuse, such as a long integer.
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static SCAN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if self.0.is_empty() {
            return Ok(py.None().into_bound(py));
        }
        let scan = SCAN.get_or_try_init(py, || {
            py.import("json")?.call_method0("JSONDecoder")?.getattr("raw_decode").map(Bound::unbind)
        })?;
        scan.bind(py).call1((self.0.as_str(),))?.get_item(0)
    }
}

/// The `pillion.Error` for a failure on the bus.
pub fn raise(error: Error) -> PyErr {
    let cause = Json::of(&error.cause).ok();
    python::Error::new_err((error.message, error.code.to_string(), error.retryable, cause))
}

/// The failure on the bus for a `pillion.Error`.
pub fn error_of(raised: &Bound<'_, PyAny>) -> PyResult<Error> {
    let py = raised.py();
    let code: String = raised.getattr(intern!(py, "code"))?.extract()?;
    let message = raised.getattr(intern!(py, "message"))?.str()?;
    let mut error = Error::new(Code::from(Text::from(code)), scrub(&message.to_string_lossy()));
    let retryable: Option<bool> = raised.getattr(intern!(py, "retryable"))?.extract()?;
    error.retryable = retryable.unwrap_or(error.retryable);
    error.cause = read_tree(&raised.getattr(intern!(py, "cause"))?)?;
    Ok(error)
}

pub fn duration(seconds: f64) -> Result<Duration, Error> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| Error::invalid(format!("expected a number of seconds from 0, not {seconds}")))
}
