// Typeset the formulas. KaTeX throws at one that it cannot read, and the browser test sees that.
document.addEventListener("DOMContentLoaded", () => {
  for (const element of document.querySelectorAll(".math")) {
    const tex = element.textContent.trim().replace(/^\\[([]([^]*)\\[)\]]$/, "$1");
    const displayMode = element.tagName === "DIV";
    // Equations that stand side by side are set one by one, so that a line breaks between them.
    const equations = displayMode && !tex.includes("\\begin") ? tex.split("\\qquad") : [tex];
    try {
      element.innerHTML = equations.map((one) => katex.renderToString(one, { displayMode })).join("");
    } catch (error) {
      console.error(error.message);
    }
  }
});

// A matrix or a long fraction cannot break. If it is wider than the page, make it smaller.
function fitFormulas() {
  for (const formula of document.querySelectorAll("article .math")) {
    formula.style.fontSize = "";
    const pieces = [...formula.querySelectorAll(".katex-html > *")];
    const widest = Math.max(...pieces.map((piece) => piece.getBoundingClientRect().width));
    const room = formula.closest("div, p, li").clientWidth - 4;
    if (room > 0 && widest > room) formula.style.fontSize = `${Math.floor((100 * room) / widest)}%`;
  }
}
addEventListener("load", () => document.fonts.ready.then(fitFormulas));
addEventListener("resize", fitFormulas);
