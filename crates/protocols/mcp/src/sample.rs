//! A toy shop as an MCP server, for trying Pillion with nothing else installed.
//!
//! | Tool | Arguments | Does |
//! |---|---|---|
//! | `lookup_order` | `order_id` | gives the order: `ORD-1001`, `ORD-1002` or `ORD-1003` |
//! | `refund_order` | `order_id`, optional `reason` | refunds a delivered order, once |
//! | `echo` | `text` | gives the text back |

use std::future::ready;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use pillion_bus::{Bus, Call, Registration, Request, Target};
use pillion_wire::{Error, Payload};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Offer, Server};

/// Serves the shop on this process's stdin and stdout, until stdin ends.
pub async fn serve_stdio() -> io::Result<()> {
    serve(tokio::io::stdin(), tokio::io::stdout()).await
}

/// Serves a fresh shop on any two pipes, until `input` ends.
pub async fn serve(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let bus = Bus::memory();
    let _tools = open_shop(&bus).await.map_err(io::Error::other)?;
    let context = || Request::new(Payload::default());
    Server::new(bus, Offer::All).serve_pipes(input, output, context).await
}

async fn open_shop(bus: &Bus) -> Result<[Registration; 3], Error> {
    let orders = Arc::new(Mutex::new([
        Order { order_id: "ORD-1001", item: "Touring helmet", total: 189.0, status: "delivered" },
        Order { order_id: "ORD-1002", item: "Leather gloves", total: 49.5, status: "shipped" },
        Order { order_id: "ORD-1003", item: "Pannier set", total: 240.0, status: "delivered" },
    ]));
    let tool = |name: &str, description: &str, required: &str, properties: Value| {
        let schema = json!({"type": "object", "properties": properties, "required": [required]});
        Target::tool(name).map(|target| target.description(description).input_schema(schema))
    };
    let text = |description: &str| json!({"type": "string", "description": description});
    let id = text("The order's id");

    let lookup = tool("lookup_order", "Looks up an order.", "order_id", json!({"order_id": id}))?;
    let properties = json!({"order_id": id, "reason": text("Why the customer wants a refund")});
    let refund = tool("refund_order", "Refunds a delivered order.", "order_id", properties)?;
    let repeat = tool("echo", "Gives the text back.", "text", json!({"text": text("Any text")}))?;
    let shared = orders.clone();
    Ok([
        bus.serve(lookup, move |call| ready(lookup_order(&mut *shared.lock(), &call))).await?,
        bus.serve(refund, move |call| ready(refund_order(&mut *orders.lock(), &call))).await?,
        bus.serve(repeat, |call| ready(echo(&call))).await?,
    ])
}

#[derive(Serialize)]
struct Order {
    order_id: &'static str,
    item: &'static str,
    total: f64,
    status: &'static str,
}

fn lookup_order(orders: &mut [Order], call: &Call) -> Result<Payload, Error> {
    Payload::encode(find(orders, call)?)
}

fn refund_order(orders: &mut [Order], call: &Call) -> Result<Payload, Error> {
    let order = find(orders, call)?;
    let Order { order_id, status, .. } = *order;
    if status != "delivered" {
        let why = format!("{order_id} is {status}; only a delivered order can be refunded");
        return Err(Error::invalid(why));
    }
    order.status = "refunded";
    Payload::encode(order)
}

fn echo(call: &Call) -> Result<Payload, Error> {
    #[derive(Deserialize)]
    struct Arguments<'a> {
        #[serde(borrow)]
        text: &'a RawValue,
    }
    let Arguments { text } = call.payload().decode()?;
    Ok(call.payload().slice(text))
}

fn find<'a>(orders: &'a mut [Order], call: &Call) -> Result<&'a mut Order, Error> {
    #[derive(Deserialize)]
    struct Arguments {
        order_id: String,
    }
    let Arguments { order_id: id } = call.payload().decode()?;
    let digits = id.strip_prefix("ORD-").unwrap_or_default();
    if digits.len() != 4 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let why = format!("{id:?} is not an order id: write ORD- and four digits, as in ORD-1001");
        return Err(Error::invalid(why));
    }
    let order = orders.iter_mut().find(|order| order.order_id == id);
    order.ok_or_else(|| Error::invalid(format!("there is no order {id}")))
}
