-- Arguments: a bearer token, the text that each reply must contain, and a JSON body or "".
-- The last line printed is the replies per second. One wrong or lost reply fails the run.

local expected

function init(args)
  wrk.headers["Authorization"] = "Bearer " .. args[1]
  expected = args[2]
  if args[3] ~= "" then
    wrk.method = "POST"
    wrk.body = args[3]
    wrk.headers["Content-Type"] = "application/json"
    wrk.headers["Accept"] = "application/json, text/event-stream"
  end
end

local function fail(why)
  io.stderr:write(why, "\n")
  os.exit(1)
end

function response(status, _, body)
  if status ~= 200 or not (body == expected or body:find(expected, 1, true)) then
    fail("wrong reply: " .. status .. " " .. body:sub(1, 500))
  end
end

function done(summary)
  local errors = summary.errors
  if summary.requests == 0 or errors.connect + errors.read + errors.write + errors.timeout > 0 then
    fail("requests went unanswered")
  end
  print(summary.requests / summary.duration * 1e6)
end
