// Typeset the formulas. KaTeX throws at one that it cannot read, and the browser test sees that.
document.addEventListener("DOMContentLoaded", () => {
  for (const element of document.querySelectorAll(".math")) {
    const tex = element.textContent.trim().replace(/^\\[([]([^]*)\\[)\]]$/, "$1");
    try {
      katex.render(tex, element, { displayMode: element.tagName === "DIV" });
    } catch (error) {
      console.error(error.message);
    }
  }
});
