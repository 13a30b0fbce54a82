use http::StatusCode;
use pillion_bus::{Bus, Call, Registration};
use pillion_chat::call::{Api, Dialect, ModelCall};
use pillion_chat::client::{Message, Model, Prompt, Tool};
use pillion_chat::reply::{Head, Transcript, respond, send_bytes, send_head};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::assemble::{delta, events, sse};

/// A model that streams `body` byte by byte, and passes on what it was asked.
async fn model(
    bus: &Bus,
    dialect: Dialect,
    body: Vec<u8>,
) -> (Registration, mpsc::Receiver<Value>) {
    let (tell, asked) = mpsc::channel(8);
    let handler = move |call: Call| {
        let (tell, body) = (tell.clone(), body.clone());
        async move {
            tell.try_send(call.payload().decode()?).ok();
            send_head(&call, &Head::new(StatusCode::OK, "text/event-stream")).await?;
            for byte in body {
                send_bytes(&call, &[byte]).await?;
            }
            Ok(())
        }
    };
    (bus.serve(dialect.target("m").unwrap(), handler).await.unwrap(), asked)
}

#[tokio::test]
async fn a_tool_round_trip_works_in_both_dialects() {
    for dialect in [Dialect::OpenAi, Dialect::Anthropic] {
        let bus = Bus::memory();
        let alias = "math__add";
        let body = sse(&events(dialect.usual_api())).replace("add", alias);
        let (_served, mut asked) = model(&bus, dialect, body.into()).await;
        let mut prompt = Prompt::user("1?");
        let parameters = json!({"type": "object"});
        prompt.tools.push(Tool {
            name: "math.add".into(),
            description: "Adds.".into(),
            parameters,
        });

        let mut answer = Model::new(&bus, "m").stream(&prompt).await.unwrap();
        assert_eq!(answer.text().await.unwrap(), "Grü");
        let completion = answer.finish().await.unwrap();
        assert_eq!(completion.tool_calls[0].name, "math.add");
        let offered = match dialect {
            Dialect::OpenAi => json!({"type": "function", "function":
                {"name": alias, "description": "Adds.", "parameters": {"type": "object"}}}),
            _ => json!({"name": alias, "description": "Adds.", "input_schema": {"type": "object"}}),
        };
        assert_eq!(asked.recv().await.unwrap()["tools"], json!([offered]));

        let result = Message::ToolResult { id: "t1".into(), content: "1".into(), is_error: false };
        prompt.messages.extend([completion.into(), result]);
        Model::new(&bus, "m").complete(&prompt).await.unwrap();
        let turns = asked.recv().await.unwrap()["messages"].take();
        if dialect == Dialect::OpenAi {
            assert_eq!(turns[1]["tool_calls"][0]["function"]["name"], alias);
            assert_eq!(turns[2], json!({"role": "tool", "tool_call_id": "t1", "content": "1"}));
        } else {
            assert_eq!(turns[1]["content"][1]["input"], json!({"a": 1}));
            assert_eq!(turns[2]["content"][0]["tool_use_id"], "t1");
        }
    }
}

#[tokio::test]
async fn reasoning_goes_back_to_its_own_model_alone() {
    let signed =
        json!({"tool_calls": [{"extra_content": {"google": {"thought_signature": "SIG"}}}]});
    let mut chat = events(Api::Chat);
    chat.splice(4..4, [delta(signed), delta(json!({"reasoning_content": "THOUGHT"}))]);
    let mut messages = events(Api::Messages);
    let thinking = json!({"type": "thinking", "thinking": "THOUGHT", "signature": ""});
    messages.splice(
        1..1,
        [
            json!({"type": "content_block_start", "index": 2, "content_block": thinking}),
            json!({"type": "content_block_delta", "index": 2, "delta": {"signature": "SIG"}}),
        ],
    );
    for (dialect, events) in [(Dialect::OpenAi, chat), (Dialect::Anthropic, messages)] {
        let bus = Bus::memory();
        let (_served, mut asked) = model(&bus, dialect, sse(&events).into()).await;
        let mut prompt = Prompt::user("1?");
        let completion = Model::new(&bus, "m").complete(&prompt).await.unwrap();
        assert_eq!(completion.tool_calls.len(), 1);
        prompt.messages.push(completion.into());
        asked.recv().await;
        Model::new(&bus, "m").complete(&prompt).await.unwrap();
        let again = asked.recv().await.unwrap().to_string();
        assert!(again.contains("THOUGHT") && again.contains("SIG"), "{again}");

        let echo = |call: Call| async move {
            let said = call.payload().as_str();
            Ok(json!({"choices": [{"message": {"content": said}}], "content": [{"text": said}]}))
        };
        let _other = bus.serve(dialect.target("other").unwrap(), echo).await.unwrap();
        let other = Model::new(&bus, "other").complete(&prompt).await.unwrap().text;
        assert!(other.contains("t1") && !other.contains("THOUGHT") && !other.contains("SIG"));
    }
}

#[tokio::test]
async fn a_handler_that_returns_json_is_a_model() {
    let bus = Bus::memory();
    let handler = |_| async { Ok(json!({"choices": [{"message": {"content": "hi"}}]})) };
    let _served = bus.serve(Dialect::OpenAi.target("m").unwrap(), handler).await.unwrap();
    let mut answer = Model::new(&bus, "m").stream(&Prompt::user("?")).await.unwrap();
    assert_eq!(answer.text().await.unwrap(), "hi");
    assert_eq!(answer.finish().await.unwrap().text, "hi");
}

#[tokio::test]
async fn any_bytes_survive_the_wire_form() {
    let every_byte: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    for body in [&b"{}"[..], b"{}\n", b"", b"\xe2\x82", b"a\xffb", &every_byte] {
        let bus = Bus::memory();
        let mut head = Head::new(StatusCode::TOO_MANY_REQUESTS, "text/plain");
        head.headers.insert("retry-after", 3.into());
        let (sent_head, sent) = (head.clone(), bytes::Bytes::copy_from_slice(body));
        let handler = move |call: Call| {
            let (head, body) = (sent_head.clone(), sent.clone());
            async move { respond(&call, &head, body).await }
        };
        let _served = bus.serve(Dialect::OpenAi.target("m").unwrap(), handler).await.unwrap();
        let mut frames = bus.stream("m", ModelCall::new(Api::Chat, json!({}))).await.unwrap();
        let mut transcript = Transcript::default();
        while let Some(frame) = frames.next().await {
            assert!(frame.encode().len() < 1 << 20);
            transcript.push(&pillion_wire::Envelope::decode(frame.encode()).unwrap());
        }
        assert_eq!(transcript.body(), body);
        assert_eq!((transcript.head, transcript.api), (Some(head), Some(Api::Chat)));
    }
}
