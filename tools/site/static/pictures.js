// A tap on a picture shows it at its full size, where it can be moved about. Another closes it.
document.addEventListener("DOMContentLoaded", () => {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "enlarged";
  dialog.addEventListener("click", () => dialog.close());
  for (const picture of document.querySelectorAll("article img")) {
    const enlarge = (event) => {
      event.preventDefault(); // Sphinx links some pictures to their files
      const large = Object.assign(new Image(), { src: picture.src, alt: picture.alt });
      large.width = Math.max(1.25 * picture.getAttribute("width"), picture.width, 900);
      dialog.replaceChildren(large);
      dialog.showModal();
    };
    picture.tabIndex = 0;
    picture.addEventListener("click", enlarge);
    picture.addEventListener("keydown", (event) => event.key === "Enter" && enlarge(event));
  }
});
