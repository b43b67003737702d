//! Finds NVIDIA's libraries. `build.rs` uses this file too.

use libloading::Library;
use std::env;
use std::path::{Path, PathBuf};

/// Folders to look in first, separated as in `PATH`: each holds libraries, or is the `nvidia` folder of the wheels.
pub const FOLDER_VARIABLE: &str = "C2NET_CUDA_LIBS";

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn with_wheels(folder: PathBuf) -> Vec<PathBuf> {
    let wheels = children(&folder).into_iter().map(|wheel| wheel.join("lib"));
    std::iter::once(folder).chain(wheels).collect()
}

fn path_list(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// In order of preference. The empty path stands for the system's own search.
fn folders() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = path_list(FOLDER_VARIABLE).into_iter().flat_map(with_wheels).collect();
    folders.extend(env::current_exe().ok().and_then(|executable| Some(executable.parent()?.to_owned())));
    let toolkits = [path_list("CUDA_HOME"), path_list("CUDA_PATH"), vec!["/usr/local/cuda".into()]].concat();
    folders.extend(toolkits.iter().map(|toolkit| toolkit.join("lib64")));
    folders.push(PathBuf::new());
    let conda = path_list("CONDA_PREFIX");
    folders.extend(conda.iter().map(|prefix| prefix.join("lib")));
    // While pip builds a package, what the build needs is in a prefix whose folder comes before Python's own.
    let mut python: Vec<PathBuf> = path_list("PATH").into_iter().filter(|folder| folder.is_absolute()).collect();
    python.truncate(python.iter().position(|folder| folder.join("python3").exists()).map_or(0, |place| place + 1));
    // This is where `pip install --user` puts its packages.
    let mut user = path_list("PYTHONUSERBASE");
    user.extend(env::home_dir().map(|home| home.join(".local")));
    let prefixes = [
        path_list("VIRTUAL_ENV"),
        conda,
        user,
        python.iter().map(|bin| bin.join("..")).collect(),
        vec!["/usr/local".into()],
    ];
    for library in prefixes.concat().iter().flat_map(|prefix| children(&prefix.join("lib"))) {
        if library.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python3")) {
            folders.extend(
                ["site-packages", "dist-packages"]
                    .into_iter()
                    .flat_map(|packages| with_wheels(library.join(packages).join("nvidia"))),
            );
        }
    }
    folders
}

/// Loads it for the life of the process.
pub fn open(path: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries are made to be loaded, and they are never unloaded.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}

/// Loads the first of `names` in the first folder that has one.
pub fn load(names: &[&str]) -> Result<(&'static Library, PathBuf), String> {
    let mut refusal = None;
    for folder in folders() {
        for path in
            names.iter().map(|name| folder.join(name)).filter(|path| folder.as_os_str().is_empty() || path.is_file())
        {
            match open(&path) {
                Ok(library) => return Ok((library, path)),
                Err(error) if !folder.as_os_str().is_empty() => {
                    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                    refusal.get_or_insert(format!("{} does not load: {cause}", path.display()));
                }
                Err(_) => {}
            }
        }
    }
    Err(refusal.unwrap_or_else(|| format!("{} was not found", names.join(" or "))))
}
