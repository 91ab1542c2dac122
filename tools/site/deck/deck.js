// Start reveal.js. A workshop plan opens a deck with ?last=N, and that slide then says so.

// The speaker's window does not have KaTeX's styles, but it can show MathML.
for (const formula of document.querySelectorAll(".notes .math")) {
  formula.classList.remove("math");
  katex.render(formula.textContent, formula, { output: "mathml" });
}

const last = Number(new URLSearchParams(location.search).get("last"));
document.querySelectorAll(".slides > section")[last - 1]?.toggleAttribute("data-last");

Reveal.initialize({
  width: 1280,
  height: 720,
  margin: 0.02,
  center: false,
  controls: false,
  hash: true,
  hashOneBasedIndex: true,
  slideNumber: "c/t",
  transition: "none",
  scrollActivationWidth: null,
  plugins: [RevealNotes],
});
