// node read.js CLIENT URL DIALECT MODEL: streams one answer with the client's own retries off, and prints what it saw.
const [client, url, dialect, model] = process.argv.slice(2);
const settings = { baseURL: `${url}/v1`, apiKey: "unused" };
const prompt = "Tell me a story.";

async function* openai() {
  const { default: OpenAI } = await import("openai");
  const api = new OpenAI({ ...settings, maxRetries: 0 });
  if (dialect === "chat") {
    const messages = [{ role: "user", content: prompt }];
    for await (const chunk of await api.chat.completions.create({ model, messages, stream: true })) {
      yield chunk.choices[0]?.delta.content ?? "";
    }
  } else {
    for await (const event of await api.responses.create({ model, input: prompt, stream: true })) {
      if (event.type === "response.output_text.delta") yield event.delta;
    }
  }
}

async function* ai() {
  const [{ streamText }, { createOpenAI }] = await Promise.all([import("ai"), import("@ai-sdk/openai")]);
  const result = streamText({ model: createOpenAI(settings)[dialect](model), prompt, maxRetries: 0, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "text-delta") yield part.text;
    if (part.type === "error") throw part.error;
  }
}

const seen = { text: "", error: null };
try {
  for await (const text of { openai, ai }[client]()) seen.text += text;
} catch (error) {
  seen.error = error.message ?? JSON.stringify(error);
}
console.log(JSON.stringify(seen));
