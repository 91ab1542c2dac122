// Search the sections that search.py listed, and show each result with the sentence that fits best.

// What people type, and what the course calls it.
const SYNONYMS = {
  fp16: "float16", bf16: "bfloat16", fp32: "float32", fp64: "float64", cpp: "c++",
  sigsegv: "segfault", inf: "infinity", amp: "autocast", oom: "out of memory",
  "race condition": "race", "data race": "race", "segmentation fault": "segfault",
};
const FILLER = new Set("a an and do does how i in is it my of the to what why".split(" "));
const WORD = /[\p{L}\p{N}_]+(\+\+)?/gu;

// So that "coalescing" finds "coalesced", "strides" "stride", and "vectorize" "vectorise".
function stem(word) {
  const lower = word.toLowerCase();
  const known = Object.hasOwn(SYNONYMS, lower) ? SYNONYMS[lower] : lower;
  return known.replace(/(?<=.{3})iz/, "is").replace(/(?<=.{3})(ing|ed|es|e|(?<!s)s)$/, "");
}

const tokenize = (text) => text.match(WORD) ?? [];
const index = new MiniSearch({
  fields: ["heading", "symptoms", "stressed", "page", "prose", "code"],
  tokenize,
  processTerm: (word) => {
    if (FILLER.has(word.toLowerCase())) return null;
    return [...new Set([word, ...word.split("_").filter(Boolean)])].map(stem);
  },
});
index.addAll(SECTIONS.map((section, id) => ({ ...section, id })));

// A lesson's explanation comes before its exercises and its checklist, and before the manual.
// Words that stand together in the query count for more where they stand together.
function weight({ address, heading, symptoms, prose }, words) {
  if (address.startsWith("docs/wrong-answers")) return 0.2;
  const explains = address.startsWith("notebooks/") && !/^(Exercise|Stretch|Checklist)/.test(heading);
  const text = `${heading} ${symptoms.replaceAll("-", " ")} ${prose}`.toLowerCase();
  return (explains ? 1 : 0.5) * (words.includes(" ") && text.includes(words) ? 3 : 1);
}

function search(query) {
  const phrases = Object.keys(SYNONYMS).filter((key) => `${key}${SYNONYMS[key]}`.includes(" "));
  const pattern = new RegExp(`\\b(${phrases.join("|")})\\b`, "g");
  const words = query.toLowerCase().replace(pattern, (phrase) => SYNONYMS[phrase]);
  const options = {
    boost: { heading: 3, symptoms: 1.5, stressed: 1.5, page: 0.7, code: 0.3 },
    boostDocument: (id) => weight(SECTIONS[id], words),
    processTerm: (word) => (FILLER.has(word) ? null : stem(word)),
  };
  const exact = index.search(words, { ...options, combineWith: "AND" });
  return exact.length ? exact : index.search(words, { ...options, prefix: true, fuzzy: 0.2 });
}

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function excerpt({ prose, code }, terms) {
  const matches = (word) => [word, ...word.split("_")].some((part) => terms.includes(stem(part)));
  const hits = (sentence) => new Set(tokenize(sentence).filter(matches).map(stem)).size;
  const sentences = (hits(prose) || !hits(code) ? prose : code).split(/(?<=[.?])\s+(?=\P{Ll})/u);
  const counts = sentences.map(hits);
  const words = sentences.slice(counts.indexOf(Math.max(...counts))).join(" ").split(" ");
  const start = Math.max(0, words.findIndex((word) => hits(word)) - 25);
  const shown = words.slice(start, start + 45).flatMap((word) => [hits(word) ? element("mark", word) : word, " "]);
  return element("p", start ? "… " : "", ...shown, words.length > start + 45 ? "…" : "");
}

const query = (new URLSearchParams(location.search).get("q") ?? "").trim().slice(0, 200);
document.querySelector("article input").value = query;
if (query) {
  const results = search(query);
  document.getElementById("search-summary").textContent = results.length
    ? `The sections that best match “${query}”:`
    : `No section matches “${query}”.`;
  for (const { id, terms } of results.slice(0, 20)) {
    const section = SECTIONS[id];
    const link = Object.assign(element("a", section.heading), { href: section.address });
    const item = element("li", link, element("small", section.page), excerpt(section, terms));
    document.getElementById("search-results").append(item);
  }
}
