// Swagger UI reads JSON into JavaScript numbers, which turns 9007199254740993 into ...992, and 1.0 into 1.
// These plug-ins keep replies and request examples as text.
"use strict";

// A string, an empty container, a punctuation mark, or a bare word such as a number.
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\]|\{\}|[[\]{},:]|[^\s"[\]{},:]+/g;

// Changes only the space between tokens.
function indent(json) {
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(depth);
  const spaced = (token) => {
    if (token === "[" || token === "{") {
      depth += 1;
      return token + newLine();
    }
    if (token === "]" || token === "}") {
      depth -= 1;
      return newLine() + token;
    }
    return token === "," ? token + newLine() : token === ":" ? ": " : token;
  };
  return (json.match(JSON_TOKEN) ?? []).map(spaced).join("");
}

// Between these two, a number is {"$number": its text}.
const parseExactly = (json) =>
  JSON.parse(json.replace(JSON_TOKEN, (token) => (/^[-\d]/.test(token) ? `{"$number":"${token}"}` : token)));
const stringifyExactly = (value) => JSON.stringify(value).replace(/\{"\$number":"([^"]*)"\}/g, "$1");

const requestExamples = (spec) =>
  Object.values(spec.paths)
    .flatMap(Object.values)
    .flatMap((operation) => Object.values(operation.requestBody?.content["application/json"]?.examples ?? {}));

function adaptSpec(json) {
  const spec = JSON.parse(json);
  const exact = requestExamples(parseExactly(json));
  requestExamples(spec).forEach((example, position) => {
    example.value = indent(stringifyExactly(exact[position].value));
  });
  // The server does not know of a path prefix that a proxy removes, but the page's own address has it.
  spec.servers = [{ url: new URL(".", location).href }];
  return JSON.stringify(spec);
}

const ExactReplies = ({ React }) => ({
  wrapComponents: {
    responseBody: (Original) => (props) => {
      const { content, contentType, getComponent } = props;
      if (content instanceof Blob) {
        // Otherwise MessagePack and protobuf would be decoded as UTF-8, and downloaded so.
        return React.createElement(Original, { ...props, contentType: "application/octet-stream" });
      }
      if (!/json/i.test(contentType)) {
        return React.createElement(Original, props);
      }
      const options = { language: "json", canCopy: true, downloadable: true, fileName: "response.json" };
      return React.createElement(
        "div",
        null,
        React.createElement("h5", null, "Response body"),
        React.createElement(getComponent("HighlightCode", true), options, indent(content)),
      );
    },
  },
});

const AdaptedSpec = () => ({
  statePlugins: { spec: { wrapActions: { updateSpec: (update) => (json) => update(adaptSpec(json)) } } },
  afterLoad({ fn }) {
    // The original would parse an example's text again.
    const original = fn.getSampleSchema;
    fn.getSampleSchema = (schema, mediaType, options, example) =>
      typeof example === "string" ? example : original(schema, mediaType, options, example);
  },
});

// From 150 entries on, Swagger UI draws only those in view, and the browser's search misses the rest.
// So each family is a list of its own.
const ListPerFamily = ({ React }) => ({
  wrapComponents: {
    operations: (Original) => (props) => {
      const families = props.specSelectors.taggedOperations();
      return [...families.keys()].map((family) => {
        const own = families.filter((_, name) => name === family);
        const specSelectors = { ...props.specSelectors, taggedOperations: () => own };
        return React.createElement(Original, { ...props, key: family, specSelectors });
      });
    },
  },
});

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  plugins: [AdaptedSpec, ExactReplies, ListPerFamily],
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  displayOperationId: true,
  showExtensions: true,
  showCommonExtensions: true,
  validatorUrl: null,
});
